import subprocess
import sys

import pytest

KERNEL = """
from gpupipe.core.jit import kernel
from sums.constants import OFFSET
from sums.helpers import scaled

@kernel
def total(x):
    return scaled(x) + OFFSET
"""
HELPERS = "from gpupipe.core.jit import helper\n\n@helper\ndef scaled(x):\n    return x * {}\n"
PROGRAM = "from sums.loop import total; print(total(1), len(total.stats.cache_hits))"


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("helpers.py", HELPERS.format(30), "130 0"),
        ("constants.py", "OFFSET = 2000", "2002 0"),
        ("other.py", "", "102 1"),
    ],
    ids=["helper", "constant", "neither"],
)
def test_a_cached_kernel_is_used_until_something_that_it_imports_changes(tmp_path, monkeypatch, file, text, expected):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    package = tmp_path / "sums"
    package.mkdir()
    for name, source in {"loop": KERNEL, "helpers": HELPERS.format(2), "constants": "OFFSET = 100"}.items():
        (package / f"{name}.py").write_text(source)

    def run():
        program = f"import sys; sys.path.append({str(tmp_path)!r}); {PROGRAM}"
        return subprocess.check_output([sys.executable, "-c", program], text=True).strip()

    assert run() == "102 0"
    (package / file).write_text(text)
    assert run() == expected
