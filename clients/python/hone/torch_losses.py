"""Lets a custom loss be written in torch, which finds its gradient."""

from __future__ import annotations

import functools
from typing import Any, Callable

from hone.failures import Failed

TOKEN_VALUES = (
    "trainer_logprobs",
    "inference_logprobs",
    "old_logprobs",
    "ref_logprobs",
    "advantages",
    "loss_weights",
    "loss_mask",
)
# One sample's loss may be a constant. A loss that begins with this many is cut off from its input.
_MOST_CONSTANTS = 8


def torch_loss(function: Callable[..., Any]) -> Callable[..., tuple[float, list[float], dict[str, float]]]:
    """`function` gets one sample's values as tensors. It returns their summed loss, or (loss, metrics)."""
    import torch

    constants, connected = 0, False

    @functools.wraps(function)
    def with_gradient(**arguments: Any) -> tuple[float, list[float], dict[str, float]]:
        nonlocal constants, connected
        for name in TOKEN_VALUES:
            if arguments.get(name) is not None:
                dtype = torch.bool if name == "loss_mask" else torch.float32
                arguments[name] = torch.tensor(arguments[name], dtype=dtype)
        logprobs = arguments["trainer_logprobs"].requires_grad_()
        with torch.enable_grad():
            result = function(**arguments)
            loss, metrics = result if isinstance(result, tuple) else (result, {})
            loss = torch.as_tensor(loss).sum()
        if loss.requires_grad:
            loss.backward()
        connected |= logprobs.grad is not None
        constants += loss.item() != 0
        if not connected and constants >= _MOST_CONSTANTS:
            raise Failed("it has no gradient by `trainer_logprobs`; look for item(), detach() or float()")
        gradient = torch.zeros_like(logprobs) if logprobs.grad is None else logprobs.grad
        means = {
            name: torch.as_tensor(value).detach().double().mean().item() for name, value in metrics.items()
        }
        return loss.item(), gradient.tolist(), means

    return with_gradient
