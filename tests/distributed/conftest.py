import pytest


@pytest.fixture(scope="module")
def cluster():
    """One small Ray on loopback for all of these tests."""
    ray = pytest.importorskip("ray")
    from gpupipe.distributed.cluster import start_local

    # The docs' examples may have started one already.
    ray.shutdown()
    start_local(num_cpus=2, object_store_memory=200 << 20)
    yield ray
    ray.shutdown()
