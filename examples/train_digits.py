"""Train a small network on scikit-learn's handwritten digits, on a GPU if there is one and else on the CPU."""

import time

import numpy as np
from sklearn.datasets import load_digits

import gpupipe as gp

EPOCHS, BATCH, HIDDEN, HELD_OUT = 40, 64, 128, 360
LEARNING_RATE, MOMENTUM = 0.1, 0.9


def datasets():
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = digits.images[order, :, :, None].astype(np.uint8), digits.target[order]
    normalize = gp.image.normalize(images[HELD_OUT:].mean(), images[HELD_OUT:].std())
    train = (
        gp.Dataset.from_tensor_slices((images[HELD_OUT:], labels[HELD_OUT:]))
        .to_device()
        .shuffle(len(images), seed=0)
        .batch(BATCH)
        .map(gp.image.resize(16), on=0)
        .map(gp.image.random_crop(16, padding=1, seed=0), on=0)  # shifts by half of an original pixel
        .map(normalize, on=0)  # the gather and these three are one kernel
        .prefetch()
    )
    held_out = gp.Dataset.from_tensor_slices((images[:HELD_OUT], labels[:HELD_OUT])).to_device().batch(HELD_OUT)
    return train, held_out.map(gp.image.resize(16), on=0).map(normalize, on=0)


class Network:
    """One hidden layer, in NumPy or CuPy."""

    def __init__(self, xp, inputs, classes=10):
        random = np.random.default_rng(0)
        first, second = (random.normal(0, size[0] ** -0.5, size) for size in ((inputs, HIDDEN), (HIDDEN, classes)))
        self.xp = xp
        self.weights = [xp.asarray(each, np.float32) for each in (first, np.zeros(HIDDEN), second, np.zeros(classes))]
        self.velocities = [xp.zeros_like(each) for each in self.weights]

    def forward(self, images):
        first, first_bias, second, second_bias = self.weights
        hidden = self.xp.maximum(images.reshape(len(images), -1) @ first + first_bias, 0)
        return hidden, hidden @ second + second_bias

    def step(self, images, labels, rate):
        hidden, scores = self.forward(images)
        odds = self.xp.exp(scores - scores.max(axis=1, keepdims=True))
        wanted = labels[:, None] == self.xp.arange(scores.shape[1])
        error = (odds / odds.sum(axis=1, keepdims=True) - wanted) / len(labels)
        back = (error @ self.weights[2].T) * (hidden > 0)
        gradients = images.reshape(len(images), -1).T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)
        for weight, velocity, gradient in zip(self.weights, self.velocities, gradients, strict=True):
            velocity *= MOMENTUM
            velocity += gradient
            weight -= rate * velocity


def main(epochs=EPOCHS):
    train, held_out = datasets()
    ((test_images, test_labels),) = held_out
    xp = gp.array_module(test_images)
    network = Network(xp, inputs=test_images[0].size)
    seen, started = 0, time.perf_counter()
    for epoch in range(epochs):
        for images, labels in train:
            network.step(images, labels, LEARNING_RATE * (1 - epoch / epochs))
            seen += len(labels)
    accuracy = float((network.forward(test_images)[1].argmax(axis=1) == test_labels).mean())
    print("device:", "cpu" if xp is np else f"cuda:{test_images.device.id}")
    print(f"throughput: {seen / (time.perf_counter() - started):,.0f} images/s, training included")
    print(f"held-out accuracy: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
