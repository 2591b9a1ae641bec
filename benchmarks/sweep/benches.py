"""For each library, the inputs in the form that it reads fastest. A case builds its pipeline from one of these."""

import importlib
import tempfile
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from benchmarks.peers import tf_permutation, torch_loader
from benchmarks.sweep.inputs import Inputs
from benchmarks.sweep.shapes import GROUP


class Bench:
    module: str

    def __init__(self, inputs: Inputs, batch: int) -> None:
        self.inputs, self.batch = inputs, batch
        self.row, self.count, self.array = inputs.row, inputs.count, inputs.array
        self.lib: Any = importlib.import_module(self.module)

    def build(self, pipeline: Callable[[Any], Any]) -> Any:
        return pipeline(self)


class DatasetBench(Bench):
    """What gpupipe and tf.data spell alike."""

    Dataset: Any
    tensor: Any

    def slices(self, tensors: Any) -> Any:
        return self.Dataset.from_tensor_slices(tensors)

    @property
    def rows(self) -> Any:
        return self.slices(self.tensor)

    @property
    def labelled(self) -> Any:
        return self.slices((self.tensor, self.inputs.labels))

    @property
    def groups(self) -> Any:
        return self.slices(self.array.reshape(-1, GROUP, *self.row.shape))

    @property
    def ids(self) -> Any:
        return self.Dataset.range(self.count)

    def new_path(self) -> str:
        return f"{tempfile.mkdtemp(dir=self.inputs.folder)}/data"


class GpupipeBench(DatasetBench):
    module = "gpupipe"

    def __init__(self, inputs: Inputs, batch: int) -> None:
        super().__init__(inputs, batch)
        self.Dataset, self.readers, self.tensor = self.lib.Dataset, self.lib, self.array

    @property
    def sequences(self) -> Any:
        return self.slices(self.lib.Ragged(*self.inputs.ragged))

    def length(self) -> Callable[[Any], Any]:
        return lambda row: len(row)


class TfBench(DatasetBench):
    module = "tensorflow"

    def __init__(self, inputs: Inputs, batch: int) -> None:
        super().__init__(inputs, batch)
        self.Dataset, self.readers = self.lib.data.Dataset, self.lib.data
        self.tensor = self.lib.constant(self.array)

    def build(self, pipeline: Callable[[Any], Any]) -> Any:
        """No function here needs AutoGraph, which takes longer than the passes do."""
        return self.lib.autograph.experimental.do_not_convert(pipeline)(self)

    @cached_property
    def ragged(self) -> Any:
        return self.lib.RaggedTensor.from_row_splits(*self.inputs.ragged)

    @property
    def sequences(self) -> Any:
        # tf.data pads and buckets only plain tensors.
        return self.slices(self.ragged).map(lambda row: row)

    def length(self) -> Callable[[Any], Any]:
        return lambda row: self.lib.shape(row)[0]

    def take(self, ids: Any, source: Any = None) -> Any:
        return self.lib.gather(self.tensor if source is None else source, ids)

    def fetched(self, fetch: Callable[[Any], Any], ids: Any = None) -> Any:
        """`fetch` of each batch of `ids`: an array, a dataset of arrays, or all in order."""
        if not isinstance(ids, self.Dataset):
            ids = self.Dataset.from_tensors(np.arange(self.count) if ids is None else ids)
        return ids.rebatch(self.batch).map(fetch, -1).prefetch(-1)

    def permutation(self) -> Any:
        return tf_permutation(self.count)


class TorchBench(Bench):
    module = "torch"

    @cached_property
    def tensor(self) -> Any:
        return self.lib.from_numpy(self.array)

    def take(self, ids: Any) -> Any:
        return self.tensor.index_select(0, ids)

    def fetched(self, fetch: Callable[[Any], Any], ids: Any = None) -> Iterable:
        """`fetch` of each batch of `ids`: an array, a function that makes a tensor, or all in order."""
        if callable(ids):
            return torch_loader(fetch, ids, self.batch)
        fixed = self.lib.arange(self.count) if ids is None else self.lib.from_numpy(ids)
        return torch_loader(fetch, lambda: fixed, self.batch)

    def permutation(self) -> Callable[[], Any]:
        return lambda: self.lib.randperm(self.count)

    def collated(self, source: Any) -> Iterable:
        """Batches of an indexable object's elements, or a generator function's. NumPy collates them fastest."""
        data = self.lib.utils.data

        class Elements(data.IterableDataset):
            def __iter__(self) -> Any:
                return source()

        dataset = Elements() if callable(source) else source
        return data.DataLoader(dataset, self.batch, collate_fn=lambda rows: self.lib.from_numpy(np.array(rows)))


class ArrowBench(Bench):
    module = "pyarrow.parquet"


class CopyBench(Bench):
    module = "numpy"


BENCHES = {"gpupipe": GpupipeBench, "tf.data": TfBench, "torch": TorchBench, "PyArrow": ArrowBench, "copy": CopyBench}
