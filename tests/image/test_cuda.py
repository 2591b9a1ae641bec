"""What the image kernel costs on a GPU, as far as a test double and the compiler can tell."""

import re

import gpupipe as gp
from gpupipe import image
from gpupipe.image.cuda import kernel_source
from gpupipe.image.geometry import Format
from tests.cuda.nvrtc import compile_everywhere
from tests.image.reference import mapped, noise


def test_resident_images_are_augmented_in_one_launch(double):
    images = gp.Dataset.from_tensor_slices(noise((64, 32, 32, 3))).to_device("cuda", resident=True)
    steps = image.random_crop(32, 4), image.random_flip(), image.normalize(0, 1), image.channels_first()
    dataset = mapped(images.shuffle(64).batch(64), *steps)
    list(dataset)
    double.reset_counts()
    (batch,) = dataset
    assert batch.shape == (64, 3, 32, 32)
    assert double.launched == ["transform_images"]
    assert double.counts["array_operations"] == double.counts["host_waits"] == 0
    assert double.counts["copied_bytes"] < 64 * 128


def test_the_usual_kernels_store_16_bytes_at_once_and_keep_to_registers():
    for resizes in False, True:
        source = kernel_source(Format("uint8", "float32", "float32", 3, resizes, True, True))
        for ptx, log in compile_everywhere(source).values():
            assert re.search(r"st\.global\.v4\.[bfu]32", ptx)
            assert "0 bytes stack frame, 0 bytes spill stores" in log
