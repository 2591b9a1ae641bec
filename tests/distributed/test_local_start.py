"""No Ray is started here: `ray.init` only records that it was called."""

import pytest


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr("ray._private.node.Node.start_api_server"),
        lambda patch: patch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER"),
        lambda patch: patch.setattr("ray.util.get_node_ip_address", lambda: "192.0.2.1"),
    ],
)
def test_a_ray_that_cannot_be_kept_to_loopback_is_not_started(change, monkeypatch):
    ray = pytest.importorskip("ray")
    from gpupipe.distributed.cluster import start_local

    starts = []
    monkeypatch.setattr(ray, "init", lambda **options: starts.append(options))
    change(monkeypatch)
    with pytest.raises(RuntimeError, match="cannot be kept to this machine"):
        start_local()
    assert not starts
