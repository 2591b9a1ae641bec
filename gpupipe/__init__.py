"""tf.data's API without TensorFlow, on CUDA or the CPU."""

import importlib
from typing import Any

from gpupipe.core.arguments import AUTOTUNE
from gpupipe.core.arrays import array_module
from gpupipe.core.errors import CheckpointError, DataLossError, DeviceError, SpecError
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import DatasetSpec, RaggedSpec, TensorSpec
from gpupipe.dataset import Dataset

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "CheckpointError",
    "DataLossError",
    "Dataset",
    "DatasetSpec",
    "DeviceError",
    "Ragged",
    "RaggedSpec",
    "SpecError",
    "TensorSpec",
    "array_module",
]

# Imported on first use, which keeps `import gpupipe` quick.
_LAZY_NAMES = {
    "gpupipe.ops.vectorized": ["vectorized"],
    "gpupipe.dataset.records": ["TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset"],
    "gpupipe.ops.read_file": ["read_file"],
    "gpupipe.ops.parse_example": ["parse_example", "FixedLenFeature", "VarLenFeature"],
    "gpupipe.ops.hash_bucket": ["hash_bucket"],
    "gpupipe.ops.lookup_table": ["LookupTable"],
    "gpupipe.checkpoint": ["Checkpoint", "CheckpointManager", "checkpoint_name", "read_checkpoint"],
    "gpupipe.storage.named_arrays": ["save_arrays", "restore_array"],
    "gpupipe.distributed": ["distribute"],
}
_LAZY_MODULES = ("image", "graph", "extend")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"gpupipe.{name}")
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'gpupipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, "devices", *_LAZY_MODULES, *(name for names in _LAZY_NAMES.values() for name in names)})
