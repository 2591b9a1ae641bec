"""`python training_run.py FOLDER [STEP]`: a small training job that kills itself at STEP, and resumes when rerun."""

import os
import signal
import sys

import numpy as np

import gpupipe as gp


class Model:
    def __init__(self):
        self.w = np.zeros((6, 3), np.float32)
        self.velocity = np.zeros_like(self.w)
        self.dropout = np.random.default_rng(0)

    def step(self, x, y):
        x = x * (self.dropout.random(x.shape) > 0.1)
        odds = np.exp(x @ self.w)
        self.velocity *= 0.9
        self.velocity += x.T @ (odds / odds.sum(1, keepdims=True) - np.eye(3)[y]) / len(x)
        self.w -= 0.05 * self.velocity


def main(folder, killed_at=None):
    data = gp.Dataset.load(f"{folder}/../data")
    batches = data.shuffle(len(data), seed=0).random_map(lambda x, y, rng: (x + rng.normal(0, 0.1, 6), y), seed=1)
    run = gp.Checkpoint(model=Model(), batches=iter(batches.shuffle(20, seed=2).batch(8).repeat(3).prefetch(4)), step=0)
    manager = gp.CheckpointManager(run, folder, max_to_keep=2)
    manager.restore_or_initialize()
    print(run.step, flush=True)
    for x, y in run.batches:
        run.model.step(x, y)
        run.step += 1
        if run.step % 5 == 0:
            manager.save()
        if str(run.step) == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
    gp.save_arrays(f"{folder}/final", {"w": run.model.w})


if __name__ == "__main__":
    main(*sys.argv[1:])
