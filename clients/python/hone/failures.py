"""What went wrong in the user's code, in the form that is shown to the user."""

from __future__ import annotations

import os
import traceback

_PACKAGE = os.path.dirname(__file__) + os.sep
_LONGEST_MESSAGE = 8000


class Failed(Exception):
    """Of the failures that share a `kind`, the user sees the first."""

    def __init__(self, message: str, kind: str = "", *, summary: str = "", timed_out: bool = False):
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE // 2]}\n...\n{message[-_LONGEST_MESSAGE // 2 :]}"
        super().__init__(message)
        self.message = message
        self.kind = kind or message
        self.summary = (summary or message)[:_LONGEST_MESSAGE]  # with no traceback
        self.timed_out = timed_out


def _users_frames(error: BaseException) -> traceback.StackSummary:
    frames = traceback.extract_tb(error.__traceback__)
    machinery = (_PACKAGE, "<frozen importlib", os.path.join(os.path.dirname(os.__file__), "importlib"))
    frames[:] = [frame for frame in frames if not frame.filename.startswith(machinery)]
    return frames


def raised(error: BaseException) -> Failed:
    if isinstance(error, Failed):
        return error
    report = traceback.TracebackException.from_exception(error)
    report.stack = _users_frames(error)
    place = f"{report.stack[-1].filename}:{report.stack[-1].lineno}" if report.stack else ""
    summary = "".join(report.format_exception_only()).strip()
    return Failed("".join(report.format()).rstrip(), f"{type(error).__name__} {place}", summary=summary)


def timed_out(seconds: float, interruption: BaseException | None = None) -> Failed:
    summary = f"timed out after {seconds:g} s"
    message = f"{summary} (timeout_seconds)"
    if interruption is not None and (frames := _users_frames(interruption)):
        message += ", here (most recent call last):\n" + "".join(frames.format()).rstrip()
    return Failed(message, "timeout", summary=summary, timed_out=True)
