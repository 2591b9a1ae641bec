"""CIFAR-style augmentation of uint8 images in memory."""

import numpy as np

from benchmarks.arrays import load, preparing
from benchmarks.peers import dali_passes, ffcv_passes, grain_passes, numpy_normalized, tf_permutation

TITLE = "augment: 32x32 uint8, shuffle, padded crop, flip, normalise, CHW float32"
GOAL = 3
# The draws differ between contenders.
TOLERANCE = 0.01
COUNT, BATCH, SIDE, PADDING = 50_000, 512, 32, 4
MEAN, STD = np.array([125.3, 123.0, 113.9], np.float32), np.array([63.0, 62.1, 66.7], np.float32)


@preparing
def prepare(rng):
    return rng.integers(0, 256, (COUNT, SIDE, SIDE, 3), np.uint8), rng.integers(0, 10, COUNT)


def with_padding(images):
    return np.pad(images, ((0, 0), (PADDING, PADDING), (PADDING, PADDING), (0, 0)))


def padded_planes(images):
    return np.ascontiguousarray(with_padding(images).transpose(0, 3, 1, 2))


def summarize(batches):
    items = labels = negative = squares = 0
    for batch in batches:
        images, numbers = map(np.asarray, batch)
        assert images.shape[1:] == (3, SIDE, SIDE) and images.dtype == np.float32
        items, labels = items + len(images), labels + numbers.sum()
        negative, squares = negative + (images < 0).sum(), squares + np.square(images).sum(dtype=np.float64)
    return {"items": items, "labels": labels, "negative": negative, "squares": squares}


def pipeline(folder):
    """The gpupipe dataset of (images, labels) batches."""
    import gpupipe as gp

    return (
        gp.Dataset.from_tensor_slices(load(folder))
        .shuffle(COUNT, seed=0)
        .batch(BATCH)
        .map(gp.image.random_crop(SIDE, padding=PADDING), on=0)
        .map(gp.image.random_flip(), on=0)
        .map(gp.image.normalize(MEAN, STD), on=0)
        .map(gp.image.channels_first(), on=0)
    )


def gpupipe(folder):
    return pipeline(folder).__iter__


def torch_batches(folder):
    """The images are padded and made CHW once; a batch is one gather from a view of all their windows."""
    import torch

    images, labels = map(torch.from_numpy, load(folder))
    padded = torch.nn.functional.pad(images.permute(0, 3, 1, 2), (PADDING,) * 4).contiguous()
    windows = padded.unfold(2, SIDE, 1).unfold(3, SIDE, 1)
    mean, scale = torch.from_numpy(MEAN)[:, None, None], torch.from_numpy(1 / STD)[:, None, None]

    def batches():
        for ids in torch.randperm(COUNT).split(BATCH):
            top, left = torch.randint(2 * PADDING + 1, (2, len(ids)))
            crops, flipped = windows[ids, :, top, left], torch.rand(len(ids)) < 0.5
            crops[flipped] = crops[flipped].flip(3)
            yield crops.float().sub_(mean).mul_(scale), labels[ids]

    return batches


def tf_batches(folder):
    """Batches of ids, cropped by gathering rows and then columns."""
    import tensorflow as tf

    images, labels = load(folder)
    padded = tf.constant(with_padding(images))
    labels, pixels = tf.constant(labels), tf.range(SIDE)

    def augment(ids):
        count = tf.shape(ids)[0]
        top, left = tf.unstack(tf.random.uniform((2, count, 1), 0, 2 * PADDING + 1, tf.int32))
        columns = left + tf.where(tf.random.uniform((count, 1)) < 0.5, pixels[::-1], pixels)
        crops = tf.gather(tf.gather(padded, ids), top + pixels, axis=1, batch_dims=1)
        crops = tf.transpose(tf.gather(crops, columns, axis=2, batch_dims=1), (0, 3, 1, 2))
        return (tf.cast(crops, tf.float32) - MEAN[:, None, None]) * (1 / STD[:, None, None]), tf.gather(labels, ids)

    batches = tf_permutation(COUNT).rebatch(BATCH).map(augment, num_parallel_calls=tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE).__iter__


def tf_elements(folder):
    import tensorflow as tf

    def augment(image, label):
        padded = tf.pad(image, ((PADDING, PADDING), (PADDING, PADDING), (0, 0)))
        return tf.image.random_flip_left_right(tf.image.random_crop(padded, (SIDE, SIDE, 3))), label

    def finish(images, labels):
        return tf.transpose((tf.cast(images, tf.float32) - MEAN) / STD, (0, 3, 1, 2)), labels

    auto = tf.data.AUTOTUNE
    dataset = tf.data.Dataset.from_tensor_slices(load(folder)).shuffle(COUNT).map(augment, num_parallel_calls=auto)
    return dataset.batch(BATCH).map(finish, num_parallel_calls=auto).prefetch(auto).__iter__


def grain_batches(folder):
    """Batches of ids, cropped by NumPy from a view of all windows."""
    import grain

    images, labels = load(folder)
    windows = np.lib.stride_tricks.sliding_window_view(padded_planes(images), (SIDE, SIDE), (2, 3))

    def augment(ids, random):
        top, left = random.integers(2 * PADDING + 1, size=(2, len(ids)))
        crops, flipped = windows[ids, :, top, left], random.random(len(ids)) < 0.5
        crops[flipped] = crops[flipped, :, :, ::-1]
        return numpy_normalized(crops, MEAN, STD), labels[ids]

    dataset = grain.MapDataset.range(COUNT).seed(0).shuffle().batch(BATCH).random_map(augment)
    return grain_passes(dataset)


def dali(folder):
    from nvidia.dali import fn, pipeline_def

    images, labels = load(folder)
    padded = with_padding(images)

    def gathered():
        order = np.resize(np.random.permutation(COUNT), (-(-COUNT // BATCH), BATCH))
        for ids in order:
            yield padded[ids], labels[ids]

    @pipeline_def
    def build():
        pixels, numbers = fn.external_source(gathered, num_outputs=2, cycle="quiet", layout=["HWC", ""])
        top, left = (fn.random.uniform(values=np.linspace(0, 1, 2 * PADDING + 1).tolist()) for _ in range(2))
        window = {"crop": (SIDE, SIDE), "crop_pos_y": top, "crop_pos_x": left, "mirror": fn.random.coin_flip()}
        return fn.crop_mirror_normalize(pixels, mean=MEAN.tolist(), std=STD.tolist(), **window), numbers

    return dali_passes(build, COUNT, BATCH)


def ffcv(folder):
    from ffcv import transforms
    from ffcv.fields import RGBImageField
    from ffcv.fields.decoders import SimpleRGBImageDecoder

    steps = [SimpleRGBImageDecoder(), transforms.RandomTranslate(PADDING), transforms.RandomHorizontalFlip()]
    return ffcv_passes(folder, list(zip(*load(folder), strict=True)), RGBImageField("raw"), steps, MEAN, STD, BATCH)


CONTENDERS = {
    "gpupipe": gpupipe,
    "torch, whole batches": torch_batches,
    "tf.data, whole batches": tf_batches,
    "tf.data, per element": tf_elements,
    "Grain, whole batches": grain_batches,
    "DALI (CPU)": dali,
    "FFCV": ffcv,
}
