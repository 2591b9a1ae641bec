"""Text is UTF-8 `bytes`; several texts are an object array of them."""

import copyreg
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core.ragged import Ragged
from gpupipe.core.text_hash import hash_for


class Text(np.bytes_):  # type: ignore[misc]
    """What users' functions get: bytes that also equal the `str` they encode.

    NumPy would parse any other subclass of `bytes` as an int8.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return bytes.__eq__(self, _as_bytes(other))

    def __ne__(self, other: object) -> bool:
        return bytes.__ne__(self, _as_bytes(other))

    def __getitem__(self, index: Any) -> Any:
        part = bytes.__getitem__(self, index)
        return Text(part) if type(part) is bytes else part

    def __radd__(self, other: str | bytes) -> "Text":
        return Text(encode(other) + bytes(self)) if isinstance(other, str | bytes) else NotImplemented

    def __str__(self) -> str:
        return self.decode("utf-8", "surrogateescape")

    # NumPy's own versions of these three ignore zero bytes at the end.
    __repr__ = bytes.__repr__

    def __bool__(self) -> bool:
        return len(self) > 0

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copyreg.__newobj__, (Text, bytes(self)), None, None, None  # type: ignore[attr-defined]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc is np.multiply and method == "__call__" and isinstance(args[0], np.integer):
            return self * int(args[0])
        convert = _boxed if ufunc in (np.equal, np.not_equal) else bytes
        return getattr(ufunc, method)(*(convert(arg) if type(arg) is Text else arg for arg in args), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.isin:
            args = [_boxed(arg) if type(arg) is Text else arg for arg in args]
        return function.__wrapped__(*args, **kwargs)

    def __format__(self, format_spec: str) -> str:
        return format(str(self), format_spec)

    def __hash__(self) -> int:
        if self.isascii():  # a `str` then has the same hash
            return bytes.__hash__(self)
        return hash_for(sys._getframe(1), bytes(self), str(self))


def _boxed(text: Text) -> np.ndarray:
    """NumPy then compares it by its own `==`, and not as bytes, which equal no `str`."""
    return text_array([text]).reshape(())


def _as_bytes(value: Any) -> Any:
    """`startswith` and `endswith` also take a tuple of texts."""
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    return tuple(map(_as_bytes, value)) if type(value) is tuple else value


def _keep_text(name: str) -> None:
    method = getattr(bytes, name)

    def wrapper(self: Text, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = dict(zip(kwargs, map(_as_bytes, kwargs.values()), strict=True))
        result = method(self, *map(_as_bytes, args), **kwargs)
        if isinstance(result, list | tuple):
            return type(result)(map(Text, result))
        return Text(result) if isinstance(result, bytes) else result

    setattr(Text, name, wrapper)


# So that `line.split(",")[0].strip() == "US"` is as safe as `line == "US"`.
for _name in (
    *("__add__", "__contains__", "startswith", "endswith", "replace", "removeprefix", "removesuffix"),
    *("split", "rsplit", "splitlines", "partition", "rpartition", "strip", "lstrip", "rstrip"),
    *("lower", "upper", "title", "capitalize", "swapcase", "join", "zfill"),
    *("__mul__", "__rmul__", "__mod__", "center", "ljust", "rjust", "expandtabs", "translate"),
    *("find", "rfind", "index", "rindex", "count"),
):
    _keep_text(_name)


def encode(value: Any) -> bytes:
    if isinstance(value, os.PathLike):
        return os.fsencode(value)
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else bytes(value)


def text_array(texts: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(texts, dtype=object, count=len(texts))


def comparable(value: Any) -> Any:
    """One component of an element, with its text as `Text`."""
    if type(value) is bytes:
        return Text(value)
    if type(value) is np.ndarray and value.dtype == object:
        return text_array(list(map(Text, value.ravel()))).reshape(value.shape)
    if type(value) is Ragged and value.dtype == object:
        return Ragged.unchecked(comparable(value.values), value.offsets)
    return value
