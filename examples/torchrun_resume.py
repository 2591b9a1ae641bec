"""Data-parallel PyTorch that survives a kill.

    python examples/torchrun_resume.py

runs this file under torchrun three times, with two ranks: straight through, killed in the middle of an epoch, and
resumed. The resumed run ends with the same weights as the first. On a cluster, launch it as any other script:

    torchrun --nproc-per-node 2 examples/torchrun_resume.py --checkpoints FOLDER
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import gpupipe as gp

EPOCHS, BATCH, SAVE_EVERY = 3, 32, 5


def make_data():
    """Points in four clouds, and which cloud each is from."""
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(4, 16)), random.integers(0, 4, 1201)
    points = (centres[labels] + random.normal(size=(len(labels), 16))).astype(np.float32)
    return gp.Dataset.from_tensor_slices((points[:1000], labels[:1000])), (points[1000:], labels[1000:])


def jitter(point, label, random):
    return point + random.normal(0, 0.1, point.shape).astype(np.float32), label


def run_rank(options):
    import torch

    # Made first: what an optimiser imports would keep an existing process group's threads alive, to abort at exit.
    torch.manual_seed(0)
    model = torch.nn.Linear(16, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group("gloo", options.init_method, rank=rank, world_size=size)
    train(model, optimizer, rank, options)
    torch.distributed.destroy_process_group()


def train(model, optimizer, rank, options):
    import torch

    training, held_out = make_data()
    batches = training.shuffle(len(training), seed=0).shard_for_rank().random_map(jitter, seed=1).batch(BATCH)
    loader = batches.prefetch().as_torch()

    step = np.zeros((), np.int64)
    checkpoint = gp.Checkpoint(model=model, optimizer=optimizer, loader=loader, step=step)
    manager = gp.CheckpointManager(checkpoint, options.checkpoints, max_to_keep=2)
    manager.restore_or_initialize()
    first_step = int(step)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    while loader.epoch < EPOCHS:
        for points, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(points), labels).backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0:
                manager.save()
            if step == options.kill_at and rank == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    # Padding gives every rank the same number of steps, and `valid` keeps it out of the score.
    counts = torch.zeros(2, dtype=torch.int64)
    evaluation = gp.Dataset.from_tensor_slices(held_out).shard_for_rank(remainder="pad").batch(BATCH)
    for (points, labels), valid in evaluation.as_torch():
        counts += torch.stack([(model(points).argmax(1) == labels)[valid].sum(), valid.sum()])
    torch.distributed.all_reduce(counts)
    if rank == 0:
        print(f"steps {first_step} to {step}: {counts[0]} of {counts[1]} correct", flush=True)
        torch.save(model.state_dict(), options.checkpoints.with_suffix(".pt"))


def launch(checkpoints, *arguments):
    """torchrun on this machine alone. Its TCP store would listen on every interface, so the ranks meet in files."""
    settings = {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
        "OMP_NUM_THREADS": "1",
    }
    with tempfile.TemporaryDirectory() as meeting:
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
        command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={meeting}/launcher"]
        command += [__file__, f"--checkpoints={checkpoints}", f"--init-method=file://{meeting}/ranks", *arguments]
        return subprocess.run(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True)


def demonstrate(folder):
    import torch

    for name, arguments in (("straight", []), ("resumed", ["--kill-at=23"]), ("resumed", [])):
        finished = launch(folder / name, *arguments)
        if arguments and "SIGKILL" in finished.stderr:
            print("killed at step 23", flush=True)
        elif arguments or finished.returncode:
            sys.exit(f"torchrun did not end as it should have:\n{finished.stderr}")
    straight, resumed = torch.load(folder / "straight.pt"), torch.load(folder / "resumed.pt")
    if not all(torch.equal(straight[name], resumed[name]) for name in straight):
        sys.exit("the weights differ")
    print("the weights are identical")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    parser.add_argument("--kill-at", type=int, help="the step after which rank 0 kills itself")
    options = parser.parse_args()
    if "RANK" in os.environ:
        run_rank(options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            demonstrate(Path(folder))
