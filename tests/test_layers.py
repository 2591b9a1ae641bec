"""Each layer imports only from its own and those below it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpupipe"
# From the bottom up.
LAYERS = [
    {"core", "kernels"},
    {"devices"},
    {"storage", "tracing"},
    {"ops", "sources", "image"},
    {"plan"},
    {"iteration"},
    {"dataset"},
    {"checkpoint", "distributed", "extend", "graph", "interop", "profiling"},
    {"cli", "__init__", "__main__"},
]
HEIGHTS = {part: height for height, parts in enumerate(LAYERS) for part in parts}
# The only imports that go upwards. Each is inside a function, so that it happens on use.
UPWARDS = {
    # Methods of Dataset that hand it to a top layer.
    ("dataset/inspection.py", "profiling"),
    ("dataset/training.py", "interop"),
    ("dataset/training.py", "distributed"),
    # An array that is on a GPU already has to be taken over by CuPy.
    ("core/values.py", "devices"),
}


def imports(node, package, deferred=False):
    """Each module that this code imports when it runs, its line, and whether that is inside a function."""
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        node = ast.Module(node.orelse, [])
    if isinstance(node, ast.Import):
        yield from ((alias.name, node.lineno, deferred) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parents = package[: len(package) + 1 - node.level] if node.level else ()
        base = ".".join(filter(None, [*parents, node.module]))
        yield from ((f"{base}.{alias.name}", node.lineno, deferred) for alias in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
        yield from ((name.value, node.lineno, deferred) for name in node.args[:1] if isinstance(name, ast.Constant))
    for child in ast.iter_child_nodes(node):
        yield from imports(child, package, deferred or isinstance(node, ast.FunctionDef | ast.Lambda))


def violations(path, source):
    package = ("gpupipe", *Path(path).parent.parts)
    height = HEIGHTS[Path(path).parts[0].removesuffix(".py")]
    for module, line, deferred in imports(ast.parse(source), package):
        top, part, *_ = [*module.split("."), "__init__"]
        if top in ("cupy", "cupyx", "cupy_backends") and not path.startswith("devices/cuda/"):
            yield f"{path}:{line} imports {module}, which only devices/cuda may"
        if top == "tensorflow":
            yield f"{path}:{line} imports TensorFlow"
        is_upwards = top == "gpupipe" and HEIGHTS.get(part, HEIGHTS["__init__"]) > height
        if is_upwards and not (deferred and (path, part) in UPWARDS):
            yield f"{path}:{line} imports {module} from a layer above"


def test_imports_go_downwards():
    files = {file.relative_to(PACKAGE).as_posix(): file.read_bytes() for file in sorted(PACKAGE.rglob("*.py"))}
    assert "core/node.py" in files
    found = [problem for path, source in files.items() for problem in violations(path, source)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("path", "source", "count"),
    [
        ("ops/a.py", "from gpupipe.core.node import Node\nimport gpupipe.sources.table", 0),
        ("ops/a.py", "from gpupipe.plan.specs import static_spec", 1),
        ("ops/a.py", "from gpupipe import plan, Dataset, core", 2),
        ("ops/a.py", "import gpupipe", 1),
        ("ops/a.py", "from ..plan import specs\nfrom . import batch", 1),
        ("ops/a.py", "def f():\n import gpupipe.dataset", 1),
        ("ops/a.py", "if TYPE_CHECKING:\n import gpupipe.dataset", 0),
        ("ops/a.py", "def f():\n return importlib.import_module('cupy')", 1),
        ("devices/cuda/a.py", "import cupy", 0),
        ("dataset/inspection.py", "def f():\n import gpupipe.profiling", 0),
        ("dataset/inspection.py", "import gpupipe.profiling", 1),
    ],
)
def test_the_check_finds_each_kind_of_import(path, source, count):
    assert len(list(violations(path, source))) == count
