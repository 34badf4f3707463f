"""Calls to an orchestrator's RunService: each has a deadline, and is tried again while it is away."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, Callable, TypeVar

import grpc

from hone.addresses import is_loopback
from hone.runs import message_class

T = TypeVar("T")

CALL_SECONDS = 30.0
_FIRST_RETRY_SECONDS = 2.0
_RETRY_SECONDS = 120.0
_AWAY = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
_ANSWERS = {
    "SubmitRun": "Run",
    "GetRun": "Run",
    "CancelRun": "Run",
    "WatchRun": "Run",
    "UploadData": "Upload",
}


class Error(Exception):
    """`code` is the name of a gRPC status, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str):
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Connection:
    def __init__(self, address: str, token: str, authority: bytes | None, retry_seconds: float | None):
        self._address, self._authority, self._retry_seconds = address, authority, retry_seconds
        self._headers = [("authorization", f"Bearer {token}")] if token else []
        self._known = False  # it has answered before
        self._channel = self._dial()

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, seconds: float = CALL_SECONDS, **fields: Any) -> Any:
        request = message_class(f"{method}Request")(**fields)
        return self._retry(lambda: self._start("unary_unary", method, request, seconds))

    def send(self, method: str, requests: Callable[[], Iterator[Any]], seconds: float) -> Any:
        return self._retry(lambda: self._start("stream_unary", method, requests(), seconds))

    def follow(self, method: str, request: Any, until: float = float("inf")) -> Iterator[Any]:
        """Each stream is short, since a quiet one and a frozen orchestrator look alike. The caller keeps
        `request` up to date for the next. `until` is a time of time.monotonic."""
        away_since = None
        while (left := until - time.monotonic()) > 0:
            stream = self._start("unary_stream", method, request, min(CALL_SECONDS, left))
            heard = False
            try:
                for answer in stream:
                    heard, self._known, away_since = True, True, None
                    yield answer
                return
            except grpc.RpcError as error:
                ran_out = error.code().name == "DEADLINE_EXCEEDED" and (heard or left <= CALL_SECONDS)
                if not ran_out:
                    away_since = self._wait_or_raise(error, away_since)
            finally:
                stream.cancel()
        raise TimeoutError(f"{request.name} has not ended")

    def _retry(self, attempt: Callable[[], T]) -> T:
        away_since = None
        while True:
            try:
                answer = attempt()
            except grpc.RpcError as error:
                away_since = self._wait_or_raise(error, away_since)
            else:
                self._known = True
                return answer

    def _wait_or_raise(self, error: Any, away_since: float | None) -> float:
        if error.code().name not in _AWAY:
            self._known = True
            raise Error(error.code().name, error.details()) from None
        away_since = away_since or time.monotonic()
        # A wrong address should fail soon, and a restart should be waited for.
        limit = _RETRY_SECONDS if self._known else _FIRST_RETRY_SECONDS
        # The connection may be dead without knowing. Other threads' calls keep the old one open.
        self._channel = self._dial()
        if time.monotonic() - away_since >= (limit if self._retry_seconds is None else self._retry_seconds):
            problem = f"the orchestrator at {self._address} is not available: {error.details()}"
            raise Error("UNAVAILABLE", problem) from None
        time.sleep(0.25)
        return away_since

    def _start(self, kind: str, method: str, request: Any, seconds: float) -> Any:
        call = getattr(self._channel, kind)(
            f"/hone.v1.RunService/{method}",
            request_serializer=message_class(f"{method}Request").SerializeToString,
            response_deserializer=message_class(_ANSWERS.get(method, f"{method}Response")).FromString,
        )
        return call(request, timeout=seconds, metadata=self._headers)

    def _dial(self) -> Any:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", 64 << 20)]
        if is_loopback(self._address.rpartition(":")[0]):
            options.append(("grpc.enable_http_proxy", 0))
        target = f"dns:///{self._address}"
        if self._authority is None:
            return grpc.insecure_channel(target, options)
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(self._authority), options)
