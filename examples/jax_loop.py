"""Softmax regression in JAX on scikit-learn's handwritten digits: python examples/jax_loop.py"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import gpupipe as gp

EPOCHS, BATCH, LEARNING_RATE = 20, 64, 0.5


def logits(parameters, pixels):
    return pixels @ parameters["weights"] + parameters["bias"]


@jax.jit
def train_step(parameters, batch):
    def loss(parameters):
        scores = jax.nn.log_softmax(logits(parameters, batch["pixels"]))
        return -jnp.take_along_axis(scores, batch["label"][:, None], axis=1).mean()

    gradients = jax.grad(loss)(parameters)
    return jax.tree.map(lambda value, gradient: value - LEARNING_RATE * gradient, parameters, gradients)


@jax.jit
def count_correct(parameters, batch):
    return (logits(parameters, batch["pixels"]).argmax(axis=1) == batch["label"]).sum()


def main():
    pixels, labels = load_digits(return_X_y=True)
    digits = gp.Dataset.from_tensor_slices({"pixels": pixels.astype(np.uint8), "label": labels})
    digits = digits.to_device("cuda" if jax.default_backend() == "gpu" else "cpu")
    training, held_out = digits.map(lambda x: x.astype(np.float32) / 16, on="pixels").split([0.8, 0.2], seed=0)
    # Batches of one shape, so that the step is compiled once.
    loader = training.shuffle(len(training), seed=0).batch(BATCH, drop_remainder=True).prefetch().as_jax()

    parameters = {"weights": jnp.zeros((64, 10)), "bias": jnp.zeros(10)}
    while loader.epoch < EPOCHS:
        for batch in loader:
            parameters = train_step(parameters, batch)

    correct = sum(count_correct(parameters, batch) for batch in held_out.batch(512).as_jax())
    print(f"held-out accuracy after {loader.epoch} epochs: {correct / len(held_out):.3f}")


if __name__ == "__main__":
    main()
