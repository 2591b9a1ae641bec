import pytest


@pytest.fixture(params=["cpu"])
def device(request):
    """The name of each device that a test should run on."""
    return request.param
