"""Saving, loading and caching on disk. The storage layer is imported on first use."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from gpupipe.core import arguments
from gpupipe.core.errors import SpecError
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.cache import Cache
from gpupipe.sources.arrays import TensorSlice


def _optional_function(operation: str, name: str, value: Any) -> Any:
    return None if value is None else arguments.function(operation, name, value)


class Persistence(DatasetBase):
    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: Callable[..., Any] | None = None,
        checkpoint_args: Mapping[str, Any] | None = None,
    ) -> None:
        """Write every element to the folder `path`, replacing a dataset there only once the new one is whole."""
        from gpupipe.iteration.saving import save
        from gpupipe.storage.blocks.compression import compression_name

        shard_func = _optional_function("save", "shard_func", shard_func)
        save(self.node, path, compression_name(compression), shard_func, checkpoint_args)

    @classmethod
    def load(
        cls,
        path: Any,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
    ) -> Self:
        """A saved dataset, from a folder or a URL. `element_spec` and `compression` are only checked."""
        from gpupipe.sources.saved import Load, read_shards, shard_datasets
        from gpupipe.storage.blocks.compression import compression_name
        from gpupipe.storage.datasets.reader import location_of, open_dataset

        claimed = compression_name(compression)
        saved = open_dataset(location_of(path))
        if claimed not in (None, saved.compression):
            raise SpecError(f"load: {saved.location} has compression {saved.compression}, not {claimed}; leave it out")
        if element_spec is not None:
            saved.check_spec(element_spec)
        if reader_func is None:
            return cls._of(Load.of(saved, None, element_spec, name))
        shards = TensorSlice(shard_datasets(saved, element_spec), name=name)
        return cls._of(read_shards(arguments.function("load", "reader_func", reader_func), shards))

    def cache(self, filename: Any = "", name: str | None = None, *, version: Any = None) -> Self:
        """Keep the first whole pass for later ones: in memory, or in the folder `filename`.

        A folder written by a pipeline with another `fingerprint(version)` is filled again.
        """
        if filename in ("", b"", None):
            return self._of(Cache(self.node, name=name))
        from gpupipe.ops.file_cache import FileCache, Memo
        from gpupipe.storage.durable import local_path

        path = str(local_path("cache", filename))
        return self._of(FileCache(self.node, version, path=path, memo=Memo(self.node), name=name))

    def snapshot(
        self,
        path: Any,
        compression: str | None = "AUTO",
        reader_func: Callable[..., Any] | None = None,
        shard_func: Callable[..., Any] | None = None,
        name: str | None = None,
        *,
        version: Any = None,
    ) -> Self:
        """Like `cache(path)`, but each pipeline keeps a folder of its own under `path`."""
        from gpupipe.ops.file_cache import Memo, Snapshot
        from gpupipe.storage.blocks.compression import compression_name
        from gpupipe.storage.durable import local_path

        node = Snapshot(
            self.node,
            version,
            _optional_function("snapshot", "shard_func", shard_func),
            _optional_function("snapshot", "reader_func", reader_func),
            None if reader_func is None else Stream("snapshot", role="scope"),
            str(local_path("snapshot", path)),
            compression_name(compression),
            memo=Memo(self.node),
            name=name,
        )
        return self._of(node)

    def fingerprint(self, version: Any = None) -> str:
        """A digest of the graph, the user code that it reaches, captured values, arrays, and files' sizes and times.

        Anything that cannot be read, such as a database connection, needs a `version` to stand for it.
        """
        from gpupipe.storage.fingerprint.digest import identify

        return str(identify(self.node, version))
