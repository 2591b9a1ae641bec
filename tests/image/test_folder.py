"""`from_image_folder`."""

import numpy as np
import pytest

import gpupipe as gp
from gpupipe import image
from gpupipe.image import formats
from gpupipe.storage import filesystem
from tests.image.files import encode, picture, pixels_of, write
from tests.image.reference import mapped
from tests.support import assert_resumes, assert_same, listed

JPEGS = [encode(picture(20 + seed, 30, seed)) for seed in range(12)]


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {f"{'abc'[index // 4]}/{index:02}.jpg": data for index, data in enumerate(JPEGS)})


def test_an_untidy_folder_gives_its_images_in_order(tmp_path):
    png = encode(picture(), "PNG")
    wanted = {"cat/2.JPG": JPEGS[0], "cat/old/1.jpeg": JPEGS[1], "cat-like/png.JPEG": png, "e\u0301mu/[1].Png": png}
    stray = "cat/._2.JPG cat/Thumbs.db cat/.thumbs/2.jpg .git/a.png __MACOSX/cat/2.jpg notes/a.txt cover.jpg"
    dataset = gp.Dataset.from_image_folder(write(tmp_path, dict.fromkeys(stray.split(), b"?") | wanted))
    assert dataset.class_names == ["cat", "cat-like", "\xe9mu"]
    assert dataset.element_spec == {"image": gp.TensorSpec((), bytes), "label": gp.TensorSpec((), np.int64)}
    assert listed(dataset) == [{"image": a, "label": b} for a, b in zip(wanted.values(), [0, 0, 1, 2], strict=True)]
    for element, data in zip(dataset.map(image.decode(), on="image"), wanted.values(), strict=True):
        assert_same(element["image"], pixels_of(data))


def test_class_names_fix_the_labels(folder):
    dataset = gp.Dataset.from_image_folder(folder, ["c", "absent", "b", "a"])
    assert [element["label"] for element in dataset][::4] == [3, 2, 0]
    with pytest.raises(ValueError, match=r"lacks: \['c'\]"):
        gp.Dataset.from_image_folder(folder, ["a", "b"])
    with pytest.raises(ValueError, match="twice"):
        gp.Dataset.from_image_folder(folder, ["a", "b", "c", "a"])


def test_a_folder_without_classes_is_an_error(folder):
    with pytest.raises(FileNotFoundError, match="list_files"):
        gp.Dataset.from_image_folder(folder / "a")
    with pytest.raises(FileNotFoundError):
        gp.Dataset.from_image_folder(folder / "missing")


def test_a_url():
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").pipe({"/photos/a/0.jpg": JPEGS[0], "/photos/b/1.jpg": JPEGS[1]})
    found = listed(gp.Dataset.from_image_folder("memory://photos"))
    fsspec.filesystem("memory").rm("/photos", recursive=True)
    assert found == [{"image": JPEGS[0], "label": 0}, {"image": JPEGS[1], "label": 1}]


def test_shuffle_and_shard_come_before_reading_and_decoding(folder, monkeypatch):
    decoded = mapped(gp.Dataset.from_image_folder(folder), image.decode(), image.resize((4, 4)), on="image")
    expected = listed(gp.Dataset.from_list(list(decoded)).shuffle(12, seed=0).shard(4, 1))
    reads, decodes, read, decode = [], [], filesystem.read, formats.read_pixels
    monkeypatch.setattr(filesystem, "read", lambda path: reads.append(path) or read(path))
    monkeypatch.setattr(formats, "read_pixels", lambda *arguments: decodes.append(1) or decode(*arguments))
    assert listed(decoded.shuffle(12, seed=0).shard(4, 1)) == expected
    assert len(reads) == len(decodes) == 3


def test_steps_join_across_a_shuffle_that_moved(folder):
    decoded = gp.Dataset.from_image_folder(folder).map(image.decode(), on="image")
    assert "decode + random_crop" in decoded.shuffle(12).map(image.random_crop(4), on="image").explain()


@pytest.mark.parametrize("damage", [JPEGS[5][:-100], b"?"], ids=["pixels", "header"])
def test_a_bad_file_is_named_and_costs_no_other_image(folder, device, damage):
    write(folder, {"b/05.jpg": damage})
    files, steps = gp.Dataset.from_image_folder(folder).to_device(device), (image.decode(), image.resize((4, 4)))
    for dataset, kept in (
        (mapped(files, *steps, on="image").batch(4), 7),
        (mapped(files.batch(4), *steps, on="image"), 4),
    ):
        iterator = iter(dataset.prefetch(2))
        next(iterator)
        with pytest.raises(gp.DataLossError, match=r"b/05\.jpg \(image 5\)"):
            next(iterator)
        assert sum(len(batch["label"]) for batch in iterator) == kept


def test_ignore_errors_skips_a_bad_file(folder):
    write(folder, {"b/05.jpg": JPEGS[5][:-100]})
    assert len(list(gp.Dataset.from_image_folder(folder).map(image.decode(), on="image").ignore_errors())) == 11


def test_resumes_at_every_position(folder):
    def build():
        files = gp.Dataset.from_image_folder(folder).shuffle(12)
        return mapped(files, image.decode(), image.random_resized_crop(3), on="image").batch(5).prefetch(2)

    assert_resumes(build)
    state = iter(build()).state_dict()
    (folder / "a/03.jpg").rename(folder / "b/03.jpg")
    with pytest.raises(gp.CheckpointError):
        iter(build()).load_state_dict(state)
