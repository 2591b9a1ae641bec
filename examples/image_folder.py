"""Training batches from a folder of photographs: `python examples/image_folder.py [FOLDER]`.

FOLDER has one subfolder for each class. Without it, photographs that come with scikit-image are used.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import gpupipe as gp

PHOTOGRAPHS = {
    "animals and people": ["astronaut.png", "camera.png", "chelsea.png"],
    "space": ["hubble_deep_field.jpg", "moon.png", "rocket.jpg"],
    "things": ["coffee.png", "coins.png", "motorcycle_left.png"],
}
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


def copy_photographs(folder):
    import skimage.data

    for kind, names in PHOTOGRAPHS.items():
        (folder / kind).mkdir()
        for name in names:
            shutil.copy(Path(skimage.data.__file__).with_name(name), folder / kind)


def main(folder):
    files = gp.Dataset.from_image_folder(folder)
    print(f"{len(files)} images of {files.class_names}")
    train = (
        files.to_device()
        .shuffle(len(files), seed=0)
        .map(gp.image.decode(), on="image")
        .map(gp.image.random_resized_crop(224, seed=0), on="image")
        .map(gp.image.random_flip(seed=0), on="image")
        .map(gp.image.normalize(MEAN, STD), on="image")
        .map(gp.image.channels_first(), on="image")
        .batch(8)
        .prefetch()
    )
    print(train.explain())
    batch = next(iter(train))
    print("a batch:", batch["image"].shape, batch["image"].dtype, "with labels", batch["label"].tolist())
    started = time.perf_counter()
    seen = sum(len(batch["label"]) for batch in train)
    print(f"one pass: {seen} images at {seen / (time.perf_counter() - started):,.0f} a second")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            copy_photographs(Path(temporary))
            main(temporary)
