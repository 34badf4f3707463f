"""Helpers for the rewards, environments and losses that hone runs. User code needs none of them."""

from hone.observations import Step
from hone.schemas import tool_schema
from hone.torch_losses import torch_loss

__all__ = ["Step", "tool_schema", "torch_loss"]
