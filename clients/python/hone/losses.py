"""Calls a custom loss, once for each sample."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping
from typing import Any

from hone import wire
from hone.failures import Failed
from hone.loading import Parameters
from hone.runner import Deadline, Runner
from hone.torch_losses import TOKEN_VALUES


class Loss:
    def __init__(self, function: Any, kwargs: dict[str, Any]):
        self._function, self._kwargs, self._parameters = function, kwargs, Parameters(function)
        self._parameters.check_kwargs(kwargs, whole=False)
        self._parameters.require([*TOKEN_VALUES, *kwargs])
        if not self._parameters.takes("trainer_logprobs"):
            raise Failed(f"{self._parameters.label}() must take `trainer_logprobs`")

    def compute(self, request: Any, response: Any, runner: Runner, deadline: Deadline) -> None:
        for sample in request.samples:
            count = len(sample.trainer_logprobs)
            offered: dict[str, Any] = {name: getattr(sample, name)[:] for name in TOKEN_VALUES[:-1]}
            offered["ref_logprobs"] = offered["ref_logprobs"] or None
            offered["loss_weights"] = offered["loss_weights"] or [1.0] * count
            offered["loss_mask"] = [weight != 0 for weight in offered["loss_weights"]]
            result = runner.call(self._function, self._parameters.pick({**offered, **self._kwargs}), deadline)
            if not isinstance(result, tuple) or len(result) not in (2, 3) or isinstance(result[1], Mapping):
                raise Failed(
                    f"it must return (loss, gradient), and not {reprlib.repr(result)};"
                    " put @hone.torch_loss on a function that leaves the gradient to torch"
                )
            output = response.samples.add(loss=float(result[0]), gradient=list(map(float, result[1])))
            if len(output.gradient) != count:
                raise Failed(f"it returned a gradient of length {len(output.gradient)} for {count} tokens")
            if not math.isfinite(output.loss + sum(output.gradient)):
                raise Failed(f"it returned a loss or gradient that is not finite; the loss is {output.loss}")
            metrics = result[2] if len(result) == 3 else {}
            if not isinstance(metrics, Mapping):
                raise Failed(f"its metrics must be a dict, and not {reprlib.repr(metrics)}")
            wire.put_metrics(output, metrics)
