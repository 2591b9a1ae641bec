"""ImageNet-style training input, from JPEG files cut out of the photographs that scikit-image and scikit-learn ship."""

import math
import random

import numpy as np

from benchmarks.peers import CORES, dali_passes, ffcv_passes, grain_passes, numpy_normalized

TITLE = "JPEG 500x375: read, decode, random resized crop to 224, flip, normalise"
GOAL = 2
# The crops differ between contenders.
TOLERANCE = 0.03
COUNT, BATCH, SIDE, QUALITY = 2048, 64, 224, 90
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = np.array([123.7, 116.3, 103.5], np.float32), np.array([58.4, 57.1, 57.4], np.float32)


def prepare(folder):
    from PIL import Image
    from skimage import data
    from sklearn.datasets import load_sample_images

    originals = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0]]
    photographs = list(map(Image.fromarray, [*originals, *load_sample_images().images]))
    draws = random.Random(0)
    for index in range(COUNT):
        label = index % len(photographs)
        photograph, size = photographs[label], (500, 375) if index % 4 else (375, 500)
        zoom = min(photograph.width / size[0], photograph.height / size[1]) * draws.uniform(0.85, 1)
        width, height = size[0] * zoom, size[1] * zoom
        left, top = draws.uniform(0, photograph.width - width), draws.uniform(0, photograph.height - height)
        path = folder / "photographs" / str(label) / f"{index:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        photograph.resize(size, box=(left, top, left + width, top + height)).save(path, quality=QUALITY)


def listing(folder):
    paths = sorted((folder / "photographs").glob("*/*.jpg"))
    return list(map(str, paths)), [int(path.parent.name) for path in paths]


def summarize(batches):
    items = labels = brightness = 0
    for batch in batches:
        images, numbers = map(np.asarray, (batch["image"], batch["label"]) if isinstance(batch, dict) else batch)
        assert sorted(images.shape[1:]) == [3, SIDE, SIDE] and images.dtype == np.float32
        # Two deviations make it positive, so that a relative tolerance means something.
        brightness += len(images) * (images.mean(dtype=np.float64) + 2)
        items, labels = items + len(images), labels + numbers.sum()
    return {"items": items, "labels": labels, "brightness": brightness}


def gpupipe(folder):
    import gpupipe as gp

    return (
        gp.Dataset.from_image_folder(folder / "photographs")
        .shuffle(COUNT, seed=0)
        .map(gp.image.decode(), on="image")
        .map(gp.image.random_resized_crop(SIDE, SCALE, RATIO), on="image")
        .map(gp.image.random_flip(), on="image")
        .map(gp.image.normalize(MEAN, STD), on="image")
        .map(gp.image.channels_first(), on="image")
        .batch(BATCH)
        .prefetch()
    ).__iter__


def tf_data(folder):
    """Decodes only the crop, and leaves batches HWC, as TensorFlow's models take them."""
    import tensorflow as tf

    def load(path, label):
        data = tf.io.read_file(path)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=RATIO,
            area_range=SCALE,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.io.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(crop, (SIDE, SIDE)))
        # Constants of the full shape, because broadcasting over three channels is slow.
        return (image - np.tile(MEAN, (SIDE, SIDE, 1))) * np.tile(1 / STD, (SIDE, SIDE, 1)), label

    files = tf.data.Dataset.from_tensor_slices(listing(folder)).shuffle(COUNT)
    return files.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE).__iter__


def with_pillow(path):
    """One augmented image as CHW uint8."""
    from PIL import Image

    with Image.open(path) as image:
        box = None
        for _ in range(10):
            area = image.width * image.height * random.uniform(*SCALE)
            ratio = math.exp(random.uniform(*map(math.log, RATIO)))
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if width <= image.width and height <= image.height:
                left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
                box = left, top, left + width, top + height
                break
        result = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        result = result.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.stack(result.split())


class PillowFiles:
    def __init__(self, folder):
        self.paths, self.labels = listing(folder)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return with_pillow(self.paths[index]), self.labels[index]


def torch_pillow(folder):
    """Workers send uint8, and whole batches are normalised."""
    import torch

    loader = torch.utils.data.DataLoader(PillowFiles(folder), BATCH, True, num_workers=CORES, persistent_workers=True)
    mean, scale = torch.from_numpy(MEAN)[:, None, None], torch.from_numpy(1 / STD)[:, None, None]
    return lambda: ((images.float().sub_(mean).mul_(scale), labels) for images, labels in loader)


def grain_pillow(folder):
    import grain

    def normalize(batch):
        return numpy_normalized(batch[0], MEAN, STD), batch[1]

    dataset = grain.MapDataset.source(PillowFiles(folder)).shuffle(seed=0).batch(BATCH).map(normalize)
    return grain_passes(dataset)


def dali(folder):
    from nvidia.dali import fn, pipeline_def

    paths, labels = listing(folder)

    @pipeline_def
    def build():
        data, numbers = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(data, random_area=SCALE, random_aspect_ratio=RATIO)
        resized, mirror = fn.resize(crops, size=(SIDE, SIDE)), fn.random.coin_flip()
        return fn.crop_mirror_normalize(resized, mean=MEAN.tolist(), std=STD.tolist(), mirror=mirror), numbers

    return dali_passes(build, COUNT, BATCH)


def ffcv(folder):
    from ffcv import transforms
    from ffcv.fields import RGBImageField
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from PIL import Image

    class Decoded(PillowFiles):
        def __getitem__(self, index):
            return np.asarray(Image.open(self.paths[index])), self.labels[index]

    steps = [RandomResizedCropRGBImageDecoder((SIDE, SIDE), SCALE, RATIO), transforms.RandomHorizontalFlip()]
    return ffcv_passes(folder, Decoded(folder), RGBImageField("jpg", jpeg_quality=QUALITY), steps, MEAN, STD, BATCH)


CONTENDERS = {
    "gpupipe": gpupipe,
    "tf.data, cropped decode, no antialiasing": tf_data,
    "torch + Pillow": torch_pillow,
    "Grain + Pillow": grain_pillow,
    "DALI (CPU)": dali,
    "FFCV": ffcv,
}
