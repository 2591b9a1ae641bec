import dataclasses
import enum
import random
import types
from collections import Counter, OrderedDict, deque, namedtuple

import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from gpupipe.devices.registry import choose_device, get_device
from tests.support import assert_same, listed, plain

Moments = namedtuple("Moments", "mean count")


class Layer:
    def __init__(self, fill, size=2):
        self.w = np.full((size, 3), fill, np.float32)
        self.steps = fill
        self.activation = np.tanh


class Model:
    def __init__(self, fill, size=2):
        self.dense = Layer(fill, size)
        self.blocks = [Layer(fill + 1), {"gain": np.array(fill * 1.0)}]
        self.dense.parent = self
        self.tied = self.dense.w


class Holder:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_objects_are_restored_in_place(tmp_path):
    path = gp.Checkpoint(model=Model(5)).write(tmp_path / "run")
    model = Model(0)
    w = model.dense.w
    gp.Checkpoint(model=model).read(path).assert_consumed()
    assert model.dense.w is w is model.tied and (w == 5).all()
    assert (model.dense.steps, model.blocks[0].steps, model.blocks[1]["gain"]) == (5, 6, 5)
    assert len(list(tmp_path.iterdir())) == 2


def test_keys_are_paths_and_need_no_objects(tmp_path):
    reader = gp.read_checkpoint(gp.Checkpoint(model=Model(5), extra={"a/b": 0.5}).write(tmp_path / "run"))
    assert reader.keys() == [
        *("model/dense/w", "model/dense/steps", "model/blocks/0/w", "model/blocks/0/steps"),
        *("model/blocks/1/gain", "extra/a%2Fb"),
    ]
    assert (reader.shapes["model/dense/w"], reader.dtypes["model/dense/w"]) == ((2, 3), np.float32)
    assert reader.tree["model"]["dense"] == {"w": "model/dense/w", "steps": "model/dense/steps", "parent": "model"}
    assert_same(reader.read("model/tied"), np.full((2, 3), 5, np.float32))
    with pytest.raises(KeyError, match="nothing"):
        reader.read("nothing")


def test_a_root_and_named_objects_share_keys(tmp_path):
    path = gp.Checkpoint(Layer(3), epoch=7).write(tmp_path / "run")
    by_name = gp.Checkpoint(w=np.zeros((2, 3), np.float32), steps=0, epoch=0)
    by_name.read(path).assert_consumed()
    assert (by_name.steps, by_name.epoch, by_name.w.sum()) == (3, 7, 18)
    layer = Layer(0)
    gp.Checkpoint(layer, epoch=0).read(by_name.write(path)).assert_consumed()
    assert layer.steps == 3
    with pytest.raises(gp.CheckpointError, match="steps"):
        gp.Checkpoint(layer, steps=1).write(path)


def test_device_arrays_move_between_devices(tmp_path, device):
    there = get_device(choose_device(device))
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    path = gp.Checkpoint(a=there.asarray(values.copy()).T, b=values).write(tmp_path / "run")
    a, b = np.zeros((4, 3), np.float32), there.asarray(np.zeros_like(values))
    gp.Checkpoint(a=a, b=b).read(path).assert_consumed()
    assert_same((a, b), (values.T, values))


def test_load_state_dict_gets_the_whole_state(tmp_path):
    state = {
        "state": {0: {"step": np.int32(4), "m": np.ones(2, ml_dtypes.bfloat16)}, (1, "a"): None, b"k": b""},
        "groups": [{"lr": 0.1, "betas": (0.9, 0.99), "params": [0, 1], "best": float("inf"), "big": 2**100}],
        "kinds": (Moments(1.5, 2), OrderedDict(z=1, a=2), Counter({3: 1}), deque([1], 4), {1, 2}, "é" * 2000, [], {}),
    }
    fresh = Holder({})
    gp.Checkpoint(optimiser=fresh).read(gp.Checkpoint(optimiser=Holder(state)).write(tmp_path / "a")).assert_consumed()
    assert repr(fresh.state) == repr(state)


def test_values_in_every_kind_of_place(tmp_path):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        rate: float

    def build(n):
        return types.SimpleNamespace(
            frozen=Frozen(n / 2),
            moments=Moments(np.full(2, n), n),
            losses=[n / 4] * n,
            lazy=np.arange(n) if n else None,
            slots={name: np.full(1, n) for name in "ab"[:n]},
            words=np.array(["é" * n, "b"], "U3"),
            ragged=gp.Ragged(np.full(3, n), [0, n, 3]),
            generators=(np.random.default_rng(n), random.Random(n), np.random.RandomState(n)),
        )

    saved, restored = build(2), build(0)
    gp.Checkpoint(restored).read(gp.Checkpoint(saved).write(tmp_path / "a")).assert_consumed()
    assert [each.random() for each in vars(restored).pop("generators")] == [
        each.random() for each in vars(saved).pop("generators")
    ]
    assert plain(vars(restored)) == plain(vars(saved))


def test_iterators_resume(tmp_path):
    def build():
        return iter(gp.Dataset.range(20).map(lambda x: x * 2.0).shuffle(5).batch(3))

    iterator, resumed = build(), build()
    next(iterator)
    path = gp.Checkpoint(iterator=iterator).write(tmp_path / "run")
    gp.Checkpoint(iterator=resumed).read(path).assert_consumed()
    assert listed(resumed) == listed(iterator) and gp.read_checkpoint(path).keys() == ["iterator"]


@pytest.mark.parametrize(
    "misfit",
    [
        lambda: {"last": np.zeros(4)},
        lambda: {"last": np.zeros(3, np.float32)},
        lambda: {"last": Layer(0)},
        lambda: {"last": 0},
        lambda: {"last": np.broadcast_to(0.0, 3)},
        lambda: {"held": Holder({"m": np.zeros(9)})},
        lambda: {"iterator": iter(gp.Dataset.range(8))},
        lambda: {"table": gp.LookupTable(0.5)},
    ],
)
def test_a_mismatch_changes_nothing(tmp_path, misfit):
    def build(n):
        return {
            "model": Model(n),
            "first": Holder({"n": n}),
            "held": Holder({"m": np.full(2, n * 1.0)}),
            "iterator": iter(gp.Dataset.range(9)),
            "table": gp.LookupTable(0),
            "last": np.full(3, n * 1.0),
        }

    path = gp.Checkpoint(**build(5)).write(tmp_path / "run")
    objects = build(0) | misfit()
    with pytest.raises(gp.CheckpointError):
        gp.Checkpoint(**objects).read(path)
    assert (objects["model"].dense.w.sum(), objects["model"].dense.steps, objects["first"].state) == (0, 0, {"n": 0})


def test_leftovers_on_either_side(tmp_path):
    path = gp.Checkpoint(a=np.ones(1), b=Layer(1), c=[Layer(1)]).write(tmp_path / "run")
    status = gp.Checkpoint(a=np.zeros(1), b=None, c=[]).read(path).assert_existing_objects_matched()
    assert status.unused == ["b/w", "b/steps", "c/0/w", "c/0/steps"]
    with pytest.raises(gp.CheckpointError, match="b/w"):
        status.assert_consumed()
    with pytest.raises(gp.CheckpointError, match="'d'"):
        gp.Checkpoint(a=np.zeros(1), b=Layer(0), c=[Layer(0)], d=np.zeros(1)).read(path).assert_consumed()


def test_what_cannot_be_stored_is_named(tmp_path):
    deep = []
    for _ in range(100):
        deep = [deep]
    for value, words in [
        (gp.Dataset.range(3), r"iter\(dataset\)"),
        (Holder({"f": print}), "thing/f"),
        ({1: 1, "1": 2}, "thing/1"),
        (deep, "nested"),
    ]:
        with pytest.raises(gp.CheckpointError, match=words):
            gp.Checkpoint(thing=value).write(tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_old_and_new_forms_of_a_class_read_each_other(tmp_path):
    class Old:
        def __init__(self, n):
            self.foo = {"a": np.array(n), "b": np.array(n + 1)}

    @gp.checkpoint_name("foo", second="b")
    class New:
        def __init__(self, n):
            self.a, self.second = np.array(n), np.array(n + 1)

    @gp.checkpoint_name("foo")
    class Newer(Holder):
        pass

    old, new, newer = Old(0), New(0), Newer()
    path = gp.Checkpoint(thing=Old(5)).write(tmp_path / "old")
    for thing in (new, newer, old):
        gp.Checkpoint(thing=thing).read(path).assert_consumed()
        path = gp.Checkpoint(thing=thing).write(tmp_path / "next")
        assert gp.read_checkpoint(path).keys() == ["thing/foo/a", "thing/foo/b"]
    assert (new.a, new.second) == (5, 6) and newer.state == old.foo == {"a": 5, "b": 6}


def test_pytorch_model_optimiser_and_schedule(tmp_path):
    torch = pytest.importorskip("torch")

    def build(seed, width=4):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.BatchNorm1d(width))
        optimiser = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [3])
        extra, noise = torch.rand(2).bfloat16().requires_grad_(), torch.Generator().manual_seed(seed)
        return gp.Checkpoint(model=model, optimiser=optimiser, schedule=schedule, extra=extra, noise=noise)

    def train(run):
        for _ in range(2):
            run.optimiser.zero_grad()
            run.model(torch.rand(5, 3, generator=run.noise)).pow(3).sum().backward()
            run.optimiser.step()
            run.schedule.step()
        return [tensor.tolist() for tensor in (*run.model.state_dict().values(), run.extra)]

    first, second = build(0), build(1)
    train(first)
    path = first.write(tmp_path / "run")
    second.read(path).assert_consumed()
    assert train(second) == train(first)
    assert gp.read_checkpoint(path).shapes["model/0/weight"] == (4, 3)
    wider = build(2, width=5)
    with pytest.raises(gp.CheckpointError, match="weight"):
        wider.read(path)
    assert not wider.optimiser.state


def test_jax_arrays_are_replaced(tmp_path):
    jax = pytest.importorskip("jax")

    def build(n):
        return gp.Checkpoint(state=({"w": jax.numpy.full(2, n, "bfloat16")}, Moments(jax.random.key(n), n)))

    restored = build(0)
    restored.read(build(3).write(tmp_path / "run")).assert_consumed()
    assert restored.state[0]["w"].tolist() == [3, 3] and restored.state[1] == (jax.random.key(3), 3)


def test_manager_keeps_the_newest(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run = gp.Checkpoint(step=0)
    manager = gp.CheckpointManager(run, tmp_path, max_to_keep=2)
    assert manager.restore_or_initialize() is manager.latest_checkpoint is None
    for run.step in range(1, 5):
        manager.save()
    assert manager.checkpoints == [str(tmp_path / "ckpt-3"), str(tmp_path / "ckpt-4")]
    assert len(list(tmp_path.iterdir())) == 6
    fresh = gp.Checkpoint(step=0)
    later = gp.CheckpointManager(fresh, tmp_path, 2)
    assert later.restore_or_initialize() == str(tmp_path / "ckpt-4") and fresh.step == 4
    assert later.save() == str(tmp_path / "ckpt-5")
    assert later.save(checkpoint_number=1) == manager.latest_checkpoint == gp.read_checkpoint(tmp_path).path


def test_manager_refuses_unconsumed_keys_and_a_lost_listing(tmp_path):
    gp.CheckpointManager(gp.Checkpoint(a=1, b=2), tmp_path, 1).save()
    partial = gp.Checkpoint(a=0)
    with pytest.raises(gp.CheckpointError, match="'b'"):
        gp.CheckpointManager(partial, tmp_path, 1).restore_or_initialize()
    assert partial.a == 0
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(gp.DataLossError, match="missing"):
        gp.CheckpointManager(partial, tmp_path, 1)


def test_every_rank_saves_one_checkpoint_and_a_late_rank_displaces_none(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    quick, late = (gp.CheckpointManager(gp.Checkpoint(step=0), tmp_path, 2) for _ in range(2))
    for manager in (quick, late):
        for manager.checkpoint.step in range(1, 5):
            assert manager.save() == str(tmp_path / f"ckpt-{manager.checkpoint.step}")
            assert gp.read_checkpoint(tmp_path)["step"] == quick.checkpoint.step
    assert [gp.read_checkpoint(path)["step"] for path in late.checkpoints] == [3, 4]
    assert len(list(tmp_path.iterdir())) == 5


Phase, Parts = enum.Enum("Phase", "WARM COOL"), enum.Flag("Parts", "HEAD BODY")


def test_enum_members_and_complex_numbers(tmp_path):
    saved = types.SimpleNamespace(phase=Phase.COOL, parts=[Parts.HEAD | Parts.BODY], z=1 + 2j)
    live = types.SimpleNamespace(phase=Phase.WARM, parts=[Parts.HEAD], z=0j)
    gp.Checkpoint(run=saved).write(tmp_path / "a")
    gp.Checkpoint(run=live).read(tmp_path / "a").assert_consumed()
    assert live == saved
    with pytest.raises(gp.CheckpointError, match=r"'COOL'.*no Other"):
        gp.Checkpoint(run={"phase": enum.Enum("Other", "A").A}).read(tmp_path / "a")


def test_a_checkpoint_without_an_enum_member_still_fits(tmp_path):
    gp.Checkpoint(run=types.SimpleNamespace(step=1), table={"phase": print}).write(tmp_path / "a")
    run, table = types.SimpleNamespace(step=0, phase=Phase.WARM), {"phase": Phase.WARM}
    gp.Checkpoint(run=run, table=table).read(tmp_path / "a").assert_consumed()
    assert (run.step, run.phase, table["phase"]) == (1, Phase.WARM, Phase.WARM)


def test_a_rank_saves_after_restoring_what_was_written_since_it_started(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    early, late = (gp.CheckpointManager(gp.Checkpoint(step=0), tmp_path) for _ in range(2))
    early.save()
    late.restore_or_initialize()
    late.checkpoint.step = 5
    late.save()
    assert gp.read_checkpoint(tmp_path)["step"] == 5


def test_an_unnumbered_save_spares_a_numbered_one(tmp_path):
    manager = gp.CheckpointManager(gp.Checkpoint(step=0), tmp_path)
    assert [manager.save(2), manager.save(), manager.save()] == manager.checkpoints


def test_series_with_different_names_share_a_directory(tmp_path):
    step = np.zeros((), np.int64)

    def manager(name):
        return gp.CheckpointManager(gp.Checkpoint(step=step), tmp_path, max_to_keep=1, checkpoint_name=name)

    best, last = manager("run-best"), manager("run")
    for step[...], series in enumerate([last, best, last, last]):
        series.save()
    assert (best.checkpoints, last.checkpoints) == ([str(tmp_path / "run-best-1")], [str(tmp_path / "run-3")])
    for name, saved_at in ("run-best", 1), ("run", 3):
        manager(name).restore_or_initialize()
        assert step == saved_at
    assert manager("other").restore_or_initialize() is None


def test_tensorflows_spellings_for_a_partial_read_and_the_next_element(tmp_path):
    iterator, restored = iter(gp.Dataset.range(3)), iter(gp.Dataset.range(3))
    assert iterator.get_next() == 0
    gp.Checkpoint(iterator=iterator, extra=np.zeros(1)).write(tmp_path / "ckpt")
    gp.Checkpoint(iterator=restored).read(tmp_path / "ckpt").expect_partial()
    assert restored.get_next() == 1
