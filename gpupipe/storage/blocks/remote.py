"""A saved dataset's files behind a URL."""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, BinaryIO

from gpupipe.core.errors import DataLossError
from gpupipe.core.forking import cached_property
from gpupipe.storage import filesystem, urls
from gpupipe.storage.manifest import MOST_BYTES, parse_manifest


def read_remote_manifest(url: str, kind: str) -> dict[str, Any]:
    (data,) = urls.read_spans(url, [(0, min(filesystem.size(url), MOST_BYTES + 1))])
    return parse_manifest(url, data, kind)


class RemoteFile:
    """Reads ahead while it is read in order; otherwise fetches only what is asked for."""

    def __init__(self, url: str) -> None:
        self.name = url
        try:
            self.size = filesystem.size(url)
        except FileNotFoundError:
            raise DataLossError(f"{url} is missing") from None
        self._lock = threading.Lock()
        self._last_stop = -1

    @cached_property
    def _stream(self) -> BinaryIO:
        return urls.open_file(self.name)

    def read(self, spans: Sequence[tuple[int, int]]) -> Sequence[Any]:
        # Spans that adjoin are one request.
        cuts = [0, *(i for i in range(1, len(spans)) if spans[i][0] != spans[i - 1][1]), len(spans)]
        groups = [spans[first:last] for first, last in pairwise(cuts)]
        try:
            fetched = self._fetch([(group[0][0], group[-1][1]) for group in groups])
        except FileNotFoundError:
            raise DataLossError(f"{self.name} is missing; if the dataset was replaced, load it again") from None
        return [
            memoryview(data)[start - group[0][0] : stop - group[0][0]]
            for group, data in zip(groups, fetched, strict=True)
            for start, stop in group
        ]

    def _fetch(self, spans: list[tuple[int, int]]) -> list[bytes]:
        with self._lock:
            (start, stop), previous, self._last_stop = spans[0], self._last_stop, spans[-1][1]
            if len(spans) == 1 and start == previous:
                self._stream.seek(start)
                return [self._stream.read(stop - start)]
        fetched = iter(urls.read_spans(self.name, [(start, stop) for start, stop in spans if stop > start]))
        return [next(fetched) if stop > start else b"" for start, stop in spans]

    def changed(self) -> bool:
        return False
