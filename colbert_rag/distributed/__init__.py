"""ShardedIndex: one index over the machines of a Ray cluster."""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError("Sharding needs Ray: pip install 'ray[data]'", name="ray")

from .index import ShardedIndex

__all__ = ["ShardedIndex"]
