import functools
import os

import pytest

# Ray would replace `print` for every later test.
os.environ["RAY_TQDM_PATCH_PRINT"] = "0"
# JAX would take most of a GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU where there is one; set from the test's fixtures")


def pytest_itemcollected(item):
    on_cuda = hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda"
    if (on_cuda or "cuda" in item.fixturenames) and "double" not in item.fixturenames:
        item.add_marker("gpu")


@functools.cache
def has_real_gpu():
    from gpupipe.devices.cuda import nvml, probe

    return bool(nvml.cards() and probe.survey()[0])


@pytest.fixture
def double():
    """CuPy's test double, also where there is a GPU. Gives its `machine`, with `counts` and `launched`."""
    from tests.cuda import double

    if not double.AVAILABLE:
        pytest.skip("the CuPy test double needs g++")
    with double.installed() as machine:
        yield machine


@pytest.fixture
def cuda(request):
    """The `CudaDevice` of a real GPU if there is one, else of the double. Its `xp` is the matching `cupy`."""
    from gpupipe.devices.registry import get_device

    if not has_real_gpu():
        assert not os.environ.get("GPUPIPE_REQUIRE_GPU"), "no GPU can be used; run `gpupipe doctor`"
        request.getfixturevalue("double")
    elif os.environ.get("GPUPIPE_SANITIZING"):
        # An overrun inside one of the pool's blocks would be invisible to compute-sanitizer.
        pytest.importorskip("cupy").cuda.set_allocator(None)
    return get_device("cuda:0")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The name of each device that a test should run on."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param
