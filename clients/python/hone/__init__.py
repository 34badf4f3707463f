"""A client for an orchestrator, and helpers for the rewards, environments and losses that hone runs."""

import importlib
from typing import TYPE_CHECKING, Any

from hone.observations import Step
from hone.schemas import tool_schema
from hone.torch_losses import torch_loss

if TYPE_CHECKING:
    from hone.client import Client
    from hone.connection import Error
    from hone.runs import Run

__all__ = ["Client", "Error", "Run", "Step", "tool_schema", "torch_loss"]

# A pool's worker must set gRPC's variables before anything imports it.
_NEED_GRPC = {"Client": "hone.client", "Error": "hone.connection", "Run": "hone.runs"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_GRPC:
        raise AttributeError(f"module 'hone' has no attribute {name!r}")
    return getattr(importlib.import_module(_NEED_GRPC[name]), name)
