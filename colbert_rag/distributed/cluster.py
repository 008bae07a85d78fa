"""Joining a Ray cluster, or starting one that nothing outside this machine can reach or hear from."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from unittest import mock

import ray
from ray._private import node, ray_constants, services

# Naming a count stops Ray from asking a cloud's metadata server about any TPUs that it finds.
LOCAL_OPTIONS = {"include_dashboard": False, "resources": {"TPU": 0}}
_connecting = threading.Lock()


@contextlib.contextmanager
def kept_private() -> Iterator[None]:
    """Nodes started inside listen on loopback only, and send nothing out.

    Ray has no setting for the metadata probes. Its dashboard process makes them even when the dashboard and
    usage statistics are off, so that process is not started.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # for good, since Ray Data reads it in this process later
    with (
        mock.patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from that variable on import
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def connect() -> None:
    with _connecting:
        if ray.is_initialized():
            return
        # RAY_ADDRESS, or the last `ray start`. Unlike "auto", never another program's own cluster.
        address = services.get_ray_address_from_environment(None, None)
        is_new = address in (None, "local")
        is_local = is_new or address.startswith(("127.", "localhost:"))
        with kept_private() if is_local else contextlib.nullcontext():
            ray.init(address, logging_level=logging.WARNING, **LOCAL_OPTIONS if is_new else {})
