"""Connecting to Ray, or starting one that stays on this machine."""

import ipaddress
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import ray

_LOOPBACK = ("127.0.0.1:", "localhost:")
_CHECKED_VERSION = "2.61"
_lock = threading.Lock()
_latest: "Cluster | None" = None


class Cluster:
    """One connection. Ray starts a cluster of its own accord if it is called after a shutdown, so check first."""

    def __init__(self, service: str | None) -> None:
        self.service = service
        self._session = _session()
        self._process = os.getpid()
        # Actors that no pass is using, each with the call that closed its last one.
        self.idle: list[tuple[Any, Any]] = []

    @property
    def connected(self) -> bool:
        return self._process == os.getpid() and ray.is_initialized() and _session() == self._session

    def check(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError("distribute: the connection to Ray did not survive the fork; start processes with spawn")
        if not self.connected:
            raise RuntimeError("distribute: Ray was shut down during this pass; start or restore another")

    def cpus(self) -> int:
        return max(int(ray.cluster_resources().get("CPU", 0)), 1)


def _session() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.gcs_address, context.get_job_id()


def connect(service: str | None) -> Cluster:
    global _latest
    with _lock:
        if not ray.is_initialized():
            if service is None or service == "local":
                start_local()
            else:
                with _loopback_only() if service.startswith(_LOOPBACK) else ExitStack():
                    _init(address=service)
            _latest = Cluster(service)
        elif _latest is None or _latest._session != _session():
            _latest = Cluster(None)
        _latest.check()
        address = _session()[0]
        if service not in (None, "auto", "local", _latest.service, address, address.replace(*_LOOPBACK)):
            raise ValueError(
                f"distribute: this process is connected to Ray at {address}, not {service}; "
                "pass service=None to use that one, or call ray.shutdown() first"
            )
        return _latest


def start_local(**options: Any) -> None:
    """Start a Ray that listens on loopback alone and contacts nothing else. It ends with this process."""
    with (
        _loopback_only(),
        # No setting keeps this process from starting, and it asks three clouds' metadata services.
        _overridden("ray._private.node.Node.start_api_server", lambda *_, **__: None),
        # So that workers can import whatever this program can.
        mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))),
    ):
        # Looking for TPUs asks Google's metadata service too.
        _init(address="local", include_dashboard=False, num_gpus=0, resources={"TPU": 0}, **options)


@contextmanager
def _loopback_only() -> Iterator[None]:
    """By default Ray swaps a loopback address for the one that routes to a public DNS server, and listens on all."""
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        # Ray reads that variable only as it is imported, which the program may have done already.
        _overridden("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        if not ipaddress.ip_address(address := ray.util.get_node_ip_address()).is_loopback:
            raise _cannot_confine(f"it would listen on {address}")
        yield


@contextmanager
def _overridden(name: str, value: Any) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(mock.patch(name, value))
        except (AttributeError, ImportError) as error:
            raise _cannot_confine(f"it has no {name}") from error
        yield


def _cannot_confine(reason: str) -> RuntimeError:
    return RuntimeError(
        f"distribute: Ray {ray.__version__} cannot be kept to this machine ({reason}), so it was not started; "
        f"install ray=={_CHECKED_VERSION}.*, or call ray.init() yourself first, with settings that suit your network"
    )


def _init(**options: Any) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(logging_level=logging.WARNING, **options)
    # Ray replaces the handler that a training job relies on to save itself when it is pre-empted.
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
