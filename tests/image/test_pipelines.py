"""Image steps in pipelines: fusion, draws, resuming and errors."""

import numpy as np
import pytest

import gpupipe as gp
from gpupipe import image
from gpupipe.image import cpu
from tests.image.reference import arrays, mapped, noise, run
from tests.support import assert_resumes, assert_same, listed, outcomes

IMAGES = noise((24, 12, 18, 3))
MIXED = [noise((10 + index % 4, 20 - index, 3), seed=index) for index in range(9)]


def augment():
    return (
        image.random_crop(12, padding=2, seed=3),
        image.random_flip(seed=3),
        image.normalize([1, 2, 3], [4, 5, 6]),
        image.channels_first(),
    )


def source(device="cpu"):
    return gp.Dataset.from_tensor_slices(IMAGES).to_device(device)


def test_gather_and_four_steps_are_one_kernel_call(monkeypatch):
    calls = []
    kernel = cpu.transform
    monkeypatch.setattr(cpu, "transform", lambda *arguments: calls.append(arguments[3][1][0]) or kernel(*arguments))
    dataset = mapped(source().shuffle(24, seed=0).batch(24), *augment())
    assert "random_crop + random_flip + normalize + channels_first" in dataset.explain()
    assert [batch.shape for batch in dataset] == [(24, 3, 12, 12)]
    (addresses,) = calls
    assert sorted(addresses) == [row.ctypes.data for row in IMAGES]


STEPS = [
    lambda: image.random_crop(9, padding=3, seed=1),
    lambda: image.random_crop((6, 8), padding=9, seed=1),
    lambda: image.random_crop(6, seed=1),
    lambda: image.center_crop((6, 6)),
    lambda: image.random_flip(seed=1),
    lambda: image.random_flip(seed=1, vertical=True),
    lambda: image.resize(11),
    lambda: image.resize((7, 19)),
    lambda: image.random_resized_crop((8, 17), seed=1),
    lambda: image.normalize([1, 2, 3], [4, 5, 6]),
]


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_steps_gives_what_separate_passes_give(device, seed):
    random = np.random.default_rng(seed)
    for _ in range(12):
        chosen = [STEPS[index] for index in random.integers(len(STEPS), size=random.integers(2, 6))]
        start = gp.Dataset.from_list(MIXED) if random.random() < 0.5 else source().take(9)
        fused, separate = mapped(start.to_device(device), *(step() for step in chosen)), start
        for step in chosen:
            separate = separate.map(step()).take(100)
        assert " + " in fused.explain() and " + " not in separate.explain()
        assert listed(fused) == listed(separate), fused.explain()


def test_draws_are_the_same_before_and_after_batch(device):
    expected = np.stack(arrays(mapped(source(), *augment())))
    crop, *rest = augment()
    for dataset in (
        mapped(source(device), *augment()).batch(5),
        mapped(source(device).batch(5), *augment()),
        mapped(source(device).map(crop).batch(7), *rest).prefetch(2),
        mapped(source(device).batch(3).batch(2), *augment()),
        mapped(gp.Dataset.from_list([IMAGES[:3], IMAGES[3:4], IMAGES[4:4], IMAGES[4:]]).to_device(device), *augment()),
        mapped(gp.Dataset.from_tensor_slices(IMAGES.reshape(4, 6, 12, 18, 3)).to_device(device), *augment()),
        mapped(gp.Dataset.from_tensor_slices(gp.Ragged(IMAGES, [0, 5, 5, 24])).to_device(device), *augment()),
    ):
        assert_same(np.concatenate([batch.reshape(-1, 3, 12, 12) for batch in arrays(dataset)]), expected)


def test_passes_shards_and_operations_draw_independently():
    same = gp.Dataset.from_tensors(IMAGES[0]).repeat(64)
    flipped = same.map(image.random_flip(seed=0))
    first = listed(flipped)
    assert first != listed(flipped)
    assert first == listed(same.map(image.random_flip(seed=0)))
    assert [listed(same.shard(2, rank).map(image.random_flip(seed=0))) for rank in (0, 1)] == [first[::2], first[1::2]]
    assert listed(mapped(same, image.random_flip(seed=0), image.random_flip(seed=0))) != listed(same)


def test_other_components_and_the_source_are_left_alone(device):
    pixels = IMAGES.copy()
    dataset = gp.Dataset.from_tensor_slices({"image": pixels, "label": np.arange(24)}).to_device(device)
    (batch,) = dataset.batch(24).map(image.center_crop((12, 18)), on="image").as_numpy_iterator()
    assert_same(batch, {"image": IMAGES, "label": np.arange(24)})
    batch["image"][...] = 0
    assert_same(pixels, IMAGES)


def test_resumes_at_every_position(device):
    assert_resumes(lambda: mapped(source(device).shuffle(24).batch(5), *augment()).prefetch(2))
    crop = image.random_resized_crop(4)
    assert_resumes(lambda: gp.Dataset.from_list(MIXED).to_device(device).map(crop).batch(2))


def test_a_state_from_other_steps_is_refused():
    state = iter(source().map(image.center_crop(4))).state_dict()
    with pytest.raises(gp.CheckpointError):
        iter(source().map(image.center_crop(5))).load_state_dict(state)


def test_element_spec():
    assert mapped(source().batch(4), *augment()).element_spec == gp.TensorSpec((None, 3, 12, 12), np.float32)
    assert source().map(image.resize(6)).element_spec == gp.TensorSpec((6, 9, 3), np.uint8)
    assert gp.Dataset.from_list(MIXED).map(image.resize(6)).element_spec == gp.TensorSpec((None, None, 3), np.uint8)


def test_deterministic_steps_work_inside_a_function(device):
    shrink, scale = image.resize((5, 6)), image.normalize(0, 255)
    inside = source(device).take(3).map(lambda pixels: scale(shrink(pixels)))
    assert listed(inside) == listed(mapped(source().take(3), shrink, scale))
    assert_same(shrink(IMAGES), np.stack(run(IMAGES, shrink)))
    with pytest.raises(TypeError, match=r"dataset\.map"):
        image.random_flip()(IMAGES[0])


def test_an_image_that_is_too_small_fails_alone(device):
    dataset = gp.Dataset.from_list(MIXED).to_device(device).map(image.center_crop(11))
    shapes = [each if isinstance(each, str) else np.shape(each) for each in outcomes(dataset)]
    assert shapes == ["SpecError" if index % 4 == 0 else (11, 11, 3) for index in range(9)]
    with pytest.raises(gp.SpecError, match=r"center_crop: a crop of 11x11 .* 10x20 image"):
        next(iter(dataset))


def test_grey_and_colour_images_may_alternate(device):
    results = run([noise((4, 4, 1)), noise((5, 4, 3)), noise((4, 6, 1))], image.center_crop(3), device=device)
    assert [result.shape for result in results] == [(3, 3, 1), (3, 3, 3), (3, 3, 1)]


@pytest.mark.parametrize(
    ("elements", "step", "message"),
    [
        (np.zeros((2, 8, 8)), image.random_flip(), r"images\[..., None\]"),
        (np.zeros((2, 3, 8, 8)), image.random_flip(), "CHW"),
        (np.zeros((2, 8, 8, 3), complex), image.resize(4), "complex128"),
        (np.zeros((2, 8, 8, 1), bool), image.resize(4), "bool"),
        (np.zeros((2, 0, 8, 3)), image.resize(4), "no pixels"),
        (np.zeros((2, 8, 8, 1)), image.normalize([1, 2, 3], 1), "3 values.*1 channels"),
        (np.zeros((2, 8, 8, 3)), image.random_crop(11, padding=1), "with padding 1"),
        ([b"a", b"b"], image.resize(4), "decode"),
        ({"image": IMAGES}, image.resize(4), "on=key"),
    ],
)
def test_unsuitable_elements_name_the_fix(elements, step, message):
    with pytest.raises(gp.SpecError, match=message):
        next(iter(gp.Dataset.from_tensor_slices(elements).map(step)))


def test_nothing_follows_channels_first():
    with pytest.raises(gp.SpecError, match="put channels_first last"):
        mapped(source(), image.channels_first(), image.random_flip())


@pytest.mark.parametrize(
    "build",
    [
        lambda: image.resize(0),
        lambda: image.resize(0.5),
        lambda: image.resize(10**9),
        lambda: image.center_crop((1, 2, 3)),
        lambda: image.random_crop(4, padding=-1),
        lambda: image.normalize(0, [1, 0, 1]),
        lambda: image.normalize(np.nan, 1),
        lambda: image.normalize(0, 1, np.uint8),
        lambda: image.random_resized_crop(4, scale=(1, 0.5)),
    ],
)
def test_bad_arguments_are_refused_at_once(build):
    with pytest.raises((ValueError, TypeError), match="must"):
        build()


def test_the_graph_survives_json():
    dataset = mapped(
        gp.Dataset.from_tensor_slices(IMAGES[:2, :12, :12]), image.random_resized_crop(12, seed=0), *augment()
    )
    assert listed(gp.graph.from_json(gp.graph.to_json(dataset))) == listed(dataset)


def test_a_loaded_dataset_is_augmented_like_its_source(device, tmp_path):
    for index, original in enumerate((source(), gp.Dataset.from_list(MIXED))):
        original.save(tmp_path / str(index))
        loaded = gp.Dataset.load(tmp_path / str(index)).to_device(device)
        found, expected = (mapped(each.shuffle(24, seed=0), *augment()).batch(5) for each in (loaded, original))
        assert listed(found) == listed(expected)


def test_a_seed_changes_nothing_in_steps_that_draw_nothing():
    image = gp.image
    steps = [
        (image.decode,),
        (image.resize, 4),
        (image.center_crop, 4),
        (image.normalize, 0, 1),
        (image.channels_first,),
    ]
    for build, *args in steps:
        assert build(*args, seed=1) == build(*args)


LATER_STEPS = {
    "filter": lambda images, device: images.filter(lambda x: x[0, 5, 5] > 0).batch(3),
    "odd batches": lambda images, device: images.repeat(2).batch(5).unbatch().batch(7),
    "shuffle": lambda images, device: images.shuffle(5, seed=0).shuffle(24, seed=0),
    "windows": lambda images, device: images.window(3, 1).flat_map(lambda window: window.batch(3)),
    "cache": lambda images, device: images.cache().repeat(2),
    "device": lambda images, device: images.batch(4).to_device(device).map(lambda x: x + 1).prefetch(2),
    "in place": lambda images, device: images.map(lambda x: x.__imul__(2)).padded_batch(5),
}


@pytest.mark.parametrize("name", LATER_STEPS)
def test_pixels_that_are_made_late_suit_every_later_step(name, device, monkeypatch):
    def build():
        return LATER_STEPS[name](mapped(source(), *augment()), device)

    late = assert_resumes(build)
    monkeypatch.setattr("gpupipe.image.program.host_source", lambda images: None)
    assert late == listed(build())
