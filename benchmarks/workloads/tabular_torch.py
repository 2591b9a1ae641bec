"""The tabular workload, delivered as PyTorch tensors."""

from benchmarks.peers import to_torch
from benchmarks.workloads import tabular

TITLE = "tabular, as PyTorch tensors"
GOAL = 2
TOLERANCE, prepare, pipeline, summarize = tabular.TOLERANCE, tabular.prepare, tabular.pipeline, tabular.summarize

CONTENDERS = {
    "gpupipe": lambda folder: pipeline(folder).as_torch().__iter__,
    "torch indexing batches": tabular.torch_batches,
    "tf.data gathering batches": to_torch(tabular.CONTENDERS["tf.data gathering batches"]),
    "Grain": to_torch(tabular.grain_batches),
}
