"""Running the first part of a pipeline on Ray, which is imported only when a pass starts."""

from collections.abc import Callable
from typing import TypeVar

from gpupipe.core.arguments import integer
from gpupipe.core.arrays import HOST
from gpupipe.core.node import walk
from gpupipe.dataset.base import DatasetBase, node_of
from gpupipe.distributed.node import DISTRIBUTED_EPOCH, PARALLEL_EPOCHS, DataService

DatasetT = TypeVar("DatasetT", bound=DatasetBase)


def distribute(
    processing_mode: str, service: str | None = None, *, num_workers: int | None = None, name: str | None = None
) -> Callable[[DatasetT], DatasetT]:
    """For `Dataset.apply`: run what comes before on Ray.

    With "distributed_epoch" each element comes once; with "parallel_epochs", once from each worker. `service` is a
    Ray address; None uses the Ray that this process is connected to, or else starts one on this machine.
    `num_workers` defaults to the cluster's CPU count.
    """
    if processing_mode not in (DISTRIBUTED_EPOCH, PARALLEL_EPOCHS):
        raise ValueError(
            f"distribute: processing_mode must be {DISTRIBUTED_EPOCH!r} or {PARALLEL_EPOCHS!r}, not {processing_mode!r}"
        )
    if service is not None and not (isinstance(service, str) and service):
        raise ValueError(f"distribute: service must be a Ray address such as 'auto' or 'host:6379', not {service!r}")
    workers = None if num_workers is None else integer("distribute", "num_workers", num_workers, minimum=1)

    def apply(dataset: DatasetT) -> DatasetT:
        source = node_of("distribute", dataset)
        for node in walk(source):
            if node.device != HOST:
                raise ValueError("distribute: its workers run on the CPU; put to_device after distribute")
            if isinstance(node, DataService):
                raise ValueError("distribute: this dataset is distributed already; apply distribute once, at the end")
        return dataset._of(DataService(source, processing_mode, service, workers, name=name))

    return apply
