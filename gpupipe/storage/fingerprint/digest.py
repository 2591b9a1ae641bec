"""A digest of everything that decides a pipeline's elements, the same in every process."""

import functools
import importlib
import os
import types
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from gpupipe.core.code import global_names
from gpupipe.core.node import Node
from gpupipe.core.ragged import Ragged
from gpupipe.core.random import Stream
from gpupipe.core.text import Text
from gpupipe.core.values import NestedDataset
from gpupipe.storage import filesystem
from gpupipe.storage.fingerprint import user_code
from gpupipe.storage.fingerprint.identity import Identity
from gpupipe.storage.fingerprint.readers import Clues
from gpupipe.storage.fingerprint.watch import stamp_of
from gpupipe.storage.forms import byte_pieces, join_texts
from gpupipe.storage.libraries import as_array, library_of

_LONGEST_PATH = 4096
_MOST_NOTED_FILES = 1000
_BUILT_IN_C = 1 << 8
_SLOTS = types.MemberDescriptorType, types.GetSetDescriptorType
_NUMBERS = {int, float, bool, complex, type(None), type(...), type(NotImplemented), range}
# What Python adds to a class or that changes as a program runs, and says nothing of what the class does.
_CLASS_CLUTTER = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__annotations__", "__firstlineno__", "__slotnames__"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__", "_value2member_map_"),
}


def identify(root: Node, version: Any = None, lenient: bool = False) -> Identity:
    """A value that cannot be read, such as a socket, is a `ValueError` unless `version` stands for it or `lenient`."""
    reader = _Fingerprinter(lenient or version is not None)
    try:
        reader.add(version)
        reader.add(root)
        reader.add_module_members()
        if not lenient:  # an interrupted save goes on in a rerun, whose environment is seldom the same
            reader.add_environment()
    except RecursionError:
        raise ValueError("the pipeline refers to values that are nested too deeply to fingerprint") from None
    clues, digest = reader.clues, reader.hasher.hexdigest()
    clues.names |= reader.names
    return Identity(digest, reader.files, reader.covered, clues.may_read_others, clues.blind_spot, version is not None)


class _Fingerprinter:
    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self.hasher = xxhash.xxh3_128()
        self.files: dict[str, str] = {}
        self.covered: set[str] = set()
        self.clues = Clues()
        # Keeps each value alive, so that its id is not used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._trail: list[str] = []
        # The user's modules, and every name by which the user's code could take something from one.
        self._modules: dict[str, types.ModuleType] = {}
        self.names: set[str] = set()
        self._in_source = False

    def _put(self, *words: object) -> None:
        self.hasher.update(ascii(words).encode())

    def _add_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self.add(value)
        self._put("end")

    def _add_named(self, name: str, value: Any) -> None:
        self._put(name)
        self._trail.append(name)
        self.add(value)
        self._trail.pop()

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _NUMBERS:
            self._put(hex(value) if kind is int else value)
        elif kind in (str, bytes):
            self._put(kind.__name__, len(value))
            self.hasher.update(value.encode("utf-8", "surrogatepass") if kind is str else value)
            self._note_files([value])
            if kind is str and value.isidentifier() and not self._in_source:
                self.names.add(value)
        elif kind is tuple:
            self._sequence(value)
        elif kind in (set, frozenset):
            self._put("set", sorted(map(self._apart, value)))
        elif isinstance(value, np.dtype | np.generic) and kind is not Text:
            self._put(
                value.descr if isinstance(value, np.dtype) else value.tobytes(), repr(getattr(value, "dtype", value))
            )
        elif isinstance(value, os.PathLike) and user_code.is_library_module(kind.__module__):
            self.add(os.fspath(value))
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif id(value) in self._seen:
            self._put("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._compound(value)

    def _apart(self, value: Any) -> str:
        """A digest that does not depend on the order in which a set's members are met."""
        outer, self.hasher, seen = self.hasher, xxhash.xxh3_128(), len(self._seen)
        self.add(value)
        while len(self._seen) > seen:
            self._seen.popitem()
        inner, self.hasher = self.hasher, outer
        return inner.hexdigest()

    def _compound(self, value: Any) -> None:
        if type(value) is list:
            self._sequence(value)
        elif type(value) in (dict, types.MappingProxyType):
            self._put("dict")
            self._add_all(part for pair in value.items() for part in pair)
        elif isinstance(value, Node | NestedDataset):
            self._node(value if isinstance(value, Node) else value.node)
        elif isinstance(value, Stream):
            self._put(value.kind, value.seed, value.role, value.each_pass)
        elif isinstance(value, Ragged):
            self._add_all(["Ragged", value.values, value.offsets])
        elif library_of(value):
            self._array(value)
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.CodeType):
            self._put(value.co_code, value.co_names, value.co_varnames, value.co_freevars, value.co_exceptiontable)
            self._put(value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags & 0x2C)
            self.add(value.co_consts)
        elif isinstance(value, type):
            self._class(value)
        else:
            self._object(value)

    def _sequence(self, values: Sequence[Any]) -> None:
        self._put(type(values).__name__)
        if set(map(type, values)) <= {float, bool}:
            self._put(values)
        else:
            self._add_all(values)

    def _note_files(self, texts: Iterable[Any]) -> None:
        for text in texts:
            marks: Any = "./" if isinstance(text, str) else b"./"
            if len(text) >= _LONGEST_PATH or not (marks[0] in text or marks[1] in text):
                continue
            if stamp := stamp_of(text):
                self.clues.holds_paths = True
                if self._in_source or len(self.files) >= _MOST_NOTED_FILES:  # inputs, for certain
                    self._put(stamp)
                    self.covered.add(os.fsdecode(text))
                else:
                    self.files[os.path.abspath(os.fsdecode(text))] = stamp
            elif not (self._in_source and self.clues.holds_fragments):  # a source may have millions
                self.clues.note_text(text if isinstance(text, str) else text.decode(errors="replace"))

    def _array(self, value: Any) -> None:
        if isinstance(value, np.ma.MaskedArray):
            self._add_all([value.data, value.mask])
            return
        if isinstance(value, np.ndarray) and value.dtype.kind in "SUOT":
            items = value.ravel().tolist()
            self._put("objects", value.shape)
            if set(map(type, items)) != {bytes}:
                self._add_all(items)
                return
            self._note_files(items)
            parts: Sequence[Any] = join_texts(items)
        else:
            parts = [as_array(value)]
        for array in parts:
            self._put(array.shape, array.dtype.newbyteorder("="))
            for piece in byte_pieces(array):
                self.hasher.update(piece.data)

    def _node(self, node: Node) -> None:
        # These change how a pipeline runs, but not its elements.
        while len(node.inputs) == 1 and (node.op == "PrefetchDataset" or node.signature() is None):
            node = node.inputs[0]
        self.add(type(node))
        self._trail.append(node.label)
        parameters = node.parameters(without=("tuning",))
        paths = parameters.pop("paths", None) or getattr(node, "paths", ())
        self._put(paths, filesystem.for_each(filesystem.stamp, paths))
        self._note_node(node, paths)
        outer, self._in_source = self._in_source, not node.inputs and bool(node.tables)
        for name, value in parameters.items():
            self._add_named(name, value)
        self._in_source = outer
        self._trail.pop()

    def _note_node(self, node: Node, paths: Sequence[str]) -> None:
        self.covered.update(paths)
        if hasattr(node, "paths"):
            # It either lists files, or reads records, which may hold paths, from files that its input may name.
            self.clues.holds_paths |= bool(node.tables)
            self.clues.holds_fragments |= not node.tables
            self.clues.names |= {node.op} if node.inputs else set()
        if node.op == "DataServiceDataset":
            self.clues.elsewhere = "distribute"
        elif hasattr(node, "shelf") and node.is_stored():
            self.clues.elsewhere = "a cache() that was filled earlier"

    def _library(self, module: str | None, name: str = "") -> str:
        """The version of a library that the code uses."""
        self.clues.names |= {(module or "").partition(".")[0], name}
        return user_code.library_version(module)

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if user_code.is_library_file(code.co_filename):
            module = function.__globals__.get("__name__")
            self._put(module, code.co_qualname, self._library(module, function.__name__))
            self.add(code)
        else:
            self.names |= user_code.names_in(code)
            self.add(code)
            for name in sorted(global_names(code)):
                if name in function.__globals__:
                    self._add_named(name, function.__globals__[name])
            for name in user_code.user_imports(code, function.__globals__.get("__package__")):
                with suppress(ImportError):  # `from module import function` names no module
                    self._module(importlib.import_module(name))
        if not user_code.is_library_export(function):
            self._add_all([function.__defaults__, function.__kwdefaults__, vars(function)])
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                if cell != types.CellType():  # not yet assigned
                    self._add_named(name, cell.cell_contents)

    def _module(self, module: types.ModuleType) -> None:
        self._put("module", module.__name__, self._library(module.__name__))
        if not user_code.is_library_module(module.__name__):
            self._modules[module.__name__] = module

    def add_module_members(self) -> None:
        """Last, because a module may be handed to any function: what counts is each member that anything names."""
        done: set[tuple[str, str]] = set()
        while (
            due := {(key, name) for key, each in self._modules.items() for name in self.names & vars(each).keys()}
            - done
        ):
            done |= due
            for key, name in sorted(due):
                if not name.startswith("__"):
                    self._add_named(f"{key}.{name}", vars(self._modules[key])[name])

    def add_environment(self) -> None:
        """If the user's code reads the environment: each variable that is set and that anything names."""
        if self.names & {"environ", "getenv"}:
            self._put([(name, os.environ[name]) for name in sorted(self.names & os.environ.keys())])

    def _class(self, kind: type) -> None:
        self._put("class", kind.__name__)
        if user_code.is_library_module(kind.__module__) or kind.__flags__ & _BUILT_IN_C:
            # A source's files are stamped, so its class is no sign of others.
            name = "" if issubclass(kind, Node) else kind.__name__
            self._put(kind.__module__, self._library(kind.__module__, name))
            return
        self.add(kind.__bases__)
        for name, member in sorted(vars(kind).items()):
            if name not in _CLASS_CLUTTER and not isinstance(member, _SLOTS):
                self._add_named(name, member)

    def _object(self, value: Any) -> None:
        parts = user_code.parts_of(value)
        if isinstance(value, functools._lru_cache_wrapper) and value.cache_info().currsize:
            self.clues.elsewhere = "a function that remembers earlier results"
        if parts is not None:
            self._add_all(parts)
        elif self._lenient:
            self._put("opaque", type(value).__name__)
        else:
            raise ValueError(
                f"cannot fingerprint the {type(value).__name__} in {' > '.join(self._trail[-6:])}, so stored elements "
                "could be stale without a sign; pass version=..., and change it whenever that value's contents change"
            )
