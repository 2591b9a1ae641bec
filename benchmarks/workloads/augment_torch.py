"""The augment workload, delivered as PyTorch tensors."""

from benchmarks.peers import to_torch
from benchmarks.workloads import augment

TITLE = "augment, as PyTorch tensors"
GOAL = 2
TOLERANCE, prepare, pipeline, summarize = augment.TOLERANCE, augment.prepare, augment.pipeline, augment.summarize

CONTENDERS = {
    "gpupipe": lambda folder: pipeline(folder).as_torch().__iter__,
    "torch, whole batches": augment.torch_batches,
    "tf.data, whole batches": to_torch(augment.tf_batches),
    "Grain, whole batches": to_torch(augment.grain_batches),
    "FFCV": augment.ffcv,
}
