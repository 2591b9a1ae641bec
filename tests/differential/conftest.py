import os

import pytest

from tests.differential.compare import Library


@pytest.fixture(scope="session")
def tf():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    module = pytest.importorskip("tensorflow")
    module.config.set_visible_devices([], "GPU")
    return module


@pytest.fixture(scope="session")
def oracle(tf):
    return Library.of_tensorflow(tf)
