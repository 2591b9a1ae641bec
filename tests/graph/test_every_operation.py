"""A round trip for each kind of node in the package. A new operation needs a pipeline here."""

import importlib
import inspect
import json
import pkgutil

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.node import Node
from gpupipe.graph import externals, from_json, nodes, to_dot, to_json
from tests.support import listed

D = gp.Dataset
ROWS = gp.Ragged.from_rows([[1, 2], [], [3, 4, 5], [6]])
IMAGES = np.arange(4 * 6 * 6 * 3).astype(np.uint8).reshape(4, 6, 6, 3)
# The engine makes these while it runs. No dataset holds one.
INTERNAL = {"_Opened", "_WindowPlaceholder", "ChunkTable", "Turns", "Tasks", "_Agreed", "_Block"}


def written(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def image_folder(folder):
    image = pytest.importorskip("PIL.Image")
    for index, pixels in enumerate(IMAGES):
        image.fromarray(pixels).save(written(folder / "ab"[index % 2] / f"{index}.png", b""))
    files = D.from_image_folder(folder)
    return files.map(gp.image.decode(), on="image").map(gp.image.random_resized_crop(4), on="image")


def parquet(folder):
    arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    files.write_table(arrow.table({"a": [1, None], "b": ["x", "y"]}), folder / "t.parquet")
    return D.from_parquet(folder / "t.parquet", ["b", "a"], {"a": -1})


def records(folder):
    # One record, holding an Example with no features.
    path = written(folder / "r.tfrecord", bytes.fromhex("0000000000000000 29039807 d8ea82a2"))
    specs = {"a": gp.FixedLenFeature((2,), np.float32, [0.5, 1.5]), "b": gp.VarLenFeature(bytes)}
    return gp.TFRecordDataset(path).map(gp.parse_example(specs))


def saved(folder):
    D.from_tensor_slices({"a": ROWS, "b": IMAGES}).save(folder / "saved")
    return D.load(folder / "saved")


def generate(count):
    yield from range(count)


PIPELINES = {
    "arrays": lambda folder: D.zip({"a": D.from_tensors((1, "é")).repeat(3), "b": D.from_list([[1], [2, 3]])}),
    "selection": lambda folder: D.counter(3).skip(1).shard(2, 1).take(5).concatenate(D.range(2)).shuffle(3),
    "functions": lambda folder: D.range(9).map(lambda x: x + 1, 2).filter(lambda x: x != 3).take_while(lambda x: x < 7),
    "random_map": lambda folder: D.range(4).random_map(lambda x, rng: x + rng.random()),
    "padded_batch": lambda folder: D.from_tensor_slices({"t": ROWS}).padded_batch(2, {"t": [4]}, np.int64(-1)),
    "placement": lambda folder: D.range(5).batch(2).to_device("cpu").prefetch(3).progress("a", disable=True),
    "from_generator": lambda folder: D.from_generator(generate, args=(3,), output_signature=gp.TensorSpec((), "int8")),
    "from_generator with types": lambda folder: D.from_generator(generate, np.int64, args=(2,)),
    "from_source": lambda folder: D.from_source([(1, "a"), (2, "b")]).shuffle(2),
    "shard_for_rank": lambda folder: D.range(9).shard_for_rank(1, 2).shard_for_rank(1, 3, "pad"),
    "images": lambda folder: (
        D.from_tensor_slices(IMAGES)
        .map(gp.image.random_crop(6, padding=2))
        .map(gp.image.random_flip(seed=1))
        .map(gp.image.resize(5))
        .map(gp.image.center_crop(4))
        .map(gp.image.normalize([1, 2, 3], 2.5, np.float16))
        .map(gp.image.channels_first())
    ),
    "from_image_folder": image_folder,
    "list_files": lambda folder: D.list_files(written(folder / "a", b"x")).map(gp.read_file).map(gp.hash_bucket(9)),
    "text lines": lambda folder: gp.TextLineDataset(D.list_files(written(folder / "a", b"x\ny"))),
    "fixed records": lambda folder: gp.FixedLengthRecordDataset([written(folder / "a", b"-abcd")], 2, 1),
    "tfrecord": records,
    "parquet": parquet,
    "random": lambda folder: D.random().take(3).enumerate(5),
    "rebatch": lambda folder: D.range(9).batch(4).rebatch([1, 2]),
    "ragged_batch": lambda folder: D.from_tensor_slices(ROWS).ragged_batch(3),
    "bucket": lambda folder: D.from_tensor_slices(ROWS).bucket_by_sequence_length(len, [2], [2, 2]),
    "pack": lambda folder: D.from_tensor_slices(ROWS).pack(4, eos=0),
    "split": lambda folder: D.range(20).split([0.5, 0.5], 0)[1],
    "checks": lambda folder: D.range(4).map(lambda x: [5, 6][x]).ignore_errors().assert_cardinality(2),
    "scan": lambda folder: D.range(6).scan({"n": 0}, lambda s, x: ({"n": s["n"] + x}, s["n"] % 4)).unique(),
    "windows": lambda folder: D.range(9).window(3, 2).interleave(lambda window: window.shuffle(3), 2),
    "groups": lambda folder: D.range(9).group_by_window(lambda x: x % 2, lambda key, ds: ds.batch(2), 2),
    "listed datasets": lambda folder: D.from_tensor_slices([D.range(2), D.range(3)]).flat_map(lambda ds: ds),
    "choose": lambda folder: D.choose_from_datasets([D.range(3), D.range(5, 9)], D.range(2).repeat()),
    "sample": lambda folder: D.sample_from_datasets([D.range(3), D.range(5, 9)], [0.3, 0.7]),
    "sample by a dataset": lambda folder: D.sample_from_datasets([D.range(3)], D.from_tensors([1.0]).repeat()),
    "resample": lambda folder: D.range(30).rejection_resample(lambda x: x % 2, [0.2, 0.8]),
    "cache": lambda folder: D.range(5).shuffle(5).cache(),
    "file cache": lambda folder: D.range(5).cache(folder / "cache"),
    "snapshot": lambda folder: D.range(5).snapshot(folder / "snapshots"),
    "load": saved,
}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("gpupipe") and not isinstance(value, D)


def kinds(base):
    for kind in base.__subclasses__():
        yield from (kind, *kinds(kind))


@pytest.mark.parametrize("name", PIPELINES)
def test_round_trip(name, tmp_path):
    dataset = PIPELINES[name](tmp_path)
    text, supplied = to_json(dataset), externals(dataset)
    ours = [key for key, value in supplied.items() if is_ours(value)]
    assert not ours, "only the user's own values may go by name"
    copy = from_json(text, supplied)
    assert (nodes(copy), to_json(copy), to_dot(copy)) == (nodes(dataset), text, to_dot(dataset))
    assert (copy.cardinality(), copy.element_spec) == (dataset.cardinality(), dataset.element_spec)
    assert json.dumps(iter(copy).state_dict()) == json.dumps(iter(dataset).state_dict())
    for _ in range(2):
        assert listed(copy) == listed(dataset) != []
    assert to_json(dataset) == text


@pytest.mark.parametrize("name", PIPELINES)
def test_profile_sees_the_same_elements(name, tmp_path):
    dataset, seen = PIPELINES[name](tmp_path), []
    dataset.profile(step=seen.append, seconds=60)
    assert listed(seen) == listed(dataset)


def distributed(folder):
    return D.range(4).batch(2).apply(gp.distribute("parallel_epochs", num_workers=2))


def test_what_is_behind_distribute_is_in_the_graph(tmp_path):
    """Running it would start Ray."""
    dataset = distributed(tmp_path)
    copy = from_json(to_json(dataset))
    assert [node.op for node in nodes(copy)] == ["RangeDataset", "BatchDataset", "DataServiceDataset"]
    assert to_json(copy) == to_json(dataset) and len(copy) == 4


def test_every_kind_of_node_has_a_pipeline(tmp_path_factory):
    pytest.importorskip("ray")
    for module in pkgutil.walk_packages(gp.__path__, "gpupipe."):
        if module.name.split(".")[1] in ("ops", "sources", "image", "storage", "iteration", "distributed"):
            importlib.import_module(module.name)
    found = {kind for kind in kinds(Node) if kind.__module__.startswith("gpupipe.") and not inspect.isabstract(kind)}
    graphs = [nodes(build(tmp_path_factory.mktemp("graph"))) for build in (*PIPELINES.values(), distributed)]
    covered = {type(entry.node) for graph in graphs for entry in graph}
    assert {kind.__name__ for kind in found - covered} == INTERNAL
