"""EnvironmentService, over code that the server was given. No request can make it import anything."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

# Its fork handlers stall a reward that uses multiprocessing, and such a child never uses the server.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

from hone import wire
from hone.failures import Failed, raised
from hone.runner import Deadline, Runner

_MOST_CALLS = 256
_LARGEST_MESSAGE = 1 << 30
_SECONDS_TO_CLOSE = 10


class Catalog:
    """The rewards, the environments or the losses. Each is made once for each set of kwargs."""

    def __init__(self, noun: str):
        self._noun = noun
        self.makers: dict[str, Callable[[dict[str, Any]], Any]] = {}
        self.made: dict[tuple[str, str], Any] = {}

    def make(self, name: str, kwargs_json: str) -> Any:
        if (name, kwargs_json) not in self.made:
            self.made[name, kwargs_json] = self.makers[name](wire.from_json(kwargs_json) or {})
        return self.made[name, kwargs_json]

    def find(self, callee: Any, runner: Runner, deadline: Deadline) -> Any:
        name = next(iter(self.makers)) if len(self.makers) == 1 else callee.name
        if name not in self.makers:
            raise Failed(f"the server has no {self._noun} named {name!r}; it has {list(self.makers)}")
        return self.made.get((name, callee.kwargs_json)) or runner.call(
            self.make, {"name": name, "kwargs_json": callee.kwargs_json}, deadline
        )


class Server:
    def __init__(self) -> None:
        self.rewards = Catalog("reward")
        self.environments = Catalog("environment")
        self.losses = Catalog("loss")
        self._runner = Runner()

    def listen(self, address: str) -> int:
        """Returns the port."""
        handlers = {
            "Score": self._handler(self.rewards, "score", "ScoreRequest", "ScoreResponse"),
            "Reset": self._handler(self.environments, "reset", "ResetRequest", "Turn"),
            "Step": self._handler(self.environments, "step", "StepRequest", "Turn"),
            "Truncate": self._handler(self.environments, "truncate", "TruncateRequest", "Turn"),
            "Close": self._handler(self.environments, "close", "CloseRequest", "CloseResponse"),
            "ComputeLoss": self._handler(self.losses, "compute", "ComputeLossRequest", "ComputeLossResponse"),
        }
        self._grpc = grpc.server(
            ThreadPoolExecutor(_MOST_CALLS),
            [grpc.method_handlers_generic_handler(wire.SERVICE, handlers)],
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", _LARGEST_MESSAGE)],
        )
        port: int = self._grpc.add_insecure_port(address)
        self._grpc.start()
        return port

    def run(self, *stop_signals: signal.Signals) -> None:
        """Takes over the main thread. After one of the signals, it closes the open episodes and returns."""
        closing = threading.Lock()
        process = os.getpid()

        def close_episodes() -> None:
            self._grpc.stop(0)
            deadline = Deadline(_SECONDS_TO_CLOSE)
            for environment in list(self.environments.made.values()):
                for episode in list(environment.episodes.values()):
                    with contextlib.suppress(Failed):
                        episode.close(self._runner, deadline)
            self._runner.stop()

        def on_signal(number: int, _: object) -> None:
            if os.getpid() != process:  # multiprocessing ends a forked child with SIGTERM
                os._exit(128 + number)
            if closing.acquire(blocking=False):
                threading.Thread(target=close_episodes, daemon=True).start()
                self._runner.interrupt()

        for number in stop_signals:
            signal.signal(number, on_signal)
        self._runner.run()

    def _handler(self, catalog: Catalog, method: str, request_type: str, response_type: str) -> Any:
        response_class = wire.message_class(response_type)

        def handle(request: Any, _: object) -> Any:
            response, deadline = response_class(), Deadline(request.callee.timeout_seconds)
            try:
                callee = catalog.find(request.callee, self._runner, deadline)
                getattr(callee, method)(request, response, self._runner, deadline)
            except BaseException as error:
                response = response_class()
                wire.put_failure(response.failure, raised(error))
            return response

        return grpc.unary_unary_rpc_method_handler(
            handle, wire.message_class(request_type).FromString, response_class.SerializeToString
        )
