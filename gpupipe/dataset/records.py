"""`TFRecordDataset`, `TextLineDataset` and `FixedLengthRecordDataset`."""

from typing import Any

from gpupipe.core.arguments import AUTOTUNE, integer, tunable
from gpupipe.dataset import Dataset
from gpupipe.sources.file_list import as_paths
from gpupipe.sources.records.formats import MAX_RECORD_BYTES, FixedLengthRecord, TextLine, TFRecord
from gpupipe.sources.records.source import BLOCK_BYTES
from gpupipe.sources.records.streams import as_compression

_LARGEST_BLOCK = 1 << 26


def _fields(operation: str, filenames: Any, compression: Any, buffer_size: Any, parallel_reads: Any) -> dict[str, Any]:
    names = filenames.node if isinstance(filenames, Dataset) else None
    block = 0 if buffer_size is None else tunable(operation, "buffer_size", buffer_size, minimum=0)
    cycle = AUTOTUNE if parallel_reads is None else tunable(operation, "num_parallel_reads", parallel_reads)
    return {
        "paths": () if names else as_paths(operation, filenames),
        "names": names,
        "compression": as_compression(operation, compression),
        # The order must not depend on the machine.
        "cycle_length": 1 if cycle == AUTOTUNE else cycle,
        "block_bytes": min(block, _LARGEST_BLOCK) if block > 0 else BLOCK_BYTES,
    }


class TFRecordDataset(Dataset):
    """The records of TFRecord files as `bytes`, with their checksums checked."""

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        fields = _fields("TFRecordDataset", filenames, compression_type, buffer_size, num_parallel_reads)
        super().__init__(TFRecord(**fields, name=name))


class TextLineDataset(Dataset):
    """The lines of text files as `bytes`, without line ends or a byte order mark."""

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        fields = _fields("TextLineDataset", filenames, compression_type, buffer_size, num_parallel_reads)
        super().__init__(TextLine(**fields, name=name))


class FixedLengthRecordDataset(Dataset):
    """Every `record_bytes` between each file's header and footer, as `bytes`."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        operation = "FixedLengthRecordDataset"
        fields = _fields(operation, filenames, compression_type, buffer_size, num_parallel_reads)
        lengths = {"record_bytes": record_bytes, "header_bytes": header_bytes or 0, "footer_bytes": footer_bytes or 0}
        for argument, length in lengths.items():
            fields[argument] = integer(operation, argument, length, minimum=int(argument == "record_bytes"))
            if length > MAX_RECORD_BYTES:
                raise ValueError(f"{operation}: {argument} is {length}, and the limit is {MAX_RECORD_BYTES}")
        super().__init__(FixedLengthRecord(**fields, name=name))
