"""Runs plain functions on the main thread, where signals work, and async ones on a loop beside it.

The main thread has no running loop, so a plain function may call `asyncio.run`.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import queue
import signal
import threading
import time
from typing import Any, Callable

from hone import failures

# SIGALRM is the user's: math_verify sets it.
_INTERRUPT = signal.SIGUSR2


class _Overdue(BaseException):
    pass


class Deadline:
    """0 seconds is no limit."""

    def __init__(self, seconds: float):
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self) -> float | None:
        return max(0.0, self._end - time.monotonic()) if self.seconds > 0 else None


def is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


class Job:
    def __init__(self, work: Callable[[], Any], deadline: Deadline, on_loop: bool):
        self.work = work
        self.deadline = deadline
        self.on_loop = on_loop
        self.overdue = False
        self.task: asyncio.Task[Any] | None = None
        self.future: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def fail(self, error: BaseException) -> None:
        failure = failures.timed_out(self.deadline.seconds, error) if self.overdue else failures.raised(error)
        self.future.set_exception(failure)


class Runner:
    """All but `run` is for other threads. Whatever the user's code raises comes out as `Failed`."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._running: Job | None = None
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self) -> None:
        """Serves plain functions until `stop`."""
        signal.signal(_INTERRUPT, self._raise_if_overdue)
        while job := self._jobs.get():
            if job.future.set_running_or_notify_cancel():
                self._run_plain(job)

    def stop(self) -> None:
        self._jobs.put(None)

    def interrupt(self) -> None:
        """Ends the plain function that is running, if one is."""
        if job := self._running:
            self.abandon(job)

    def start(
        self, function: Any, arguments: dict[str, Any], deadline: Deadline, on_loop: bool = False
    ) -> Job:
        job = Job(functools.partial(function, **arguments), deadline, on_loop or is_async(function))
        if job.on_loop:
            loop = self._event_loop()
            loop.call_soon_threadsafe(lambda: loop.create_task(self._run_async(job)))
        else:
            self._jobs.put(job)
        return job

    def finish(self, job: Job) -> Any:
        try:
            result = job.future.result(job.deadline.left())
        except concurrent.futures.TimeoutError:
            # Code that cannot be interrupted holds this thread too, and hone kills the process.
            if self.abandon(job):
                job.future.result()
            raise failures.timed_out(job.deadline.seconds) from None
        if inspect.isawaitable(result):  # from an async function under a plain decorator
            return self.call(lambda: result, {}, job.deadline, on_loop=True)
        return result

    def call(
        self, function: Any, arguments: dict[str, Any], deadline: Deadline, on_loop: bool = False
    ) -> Any:
        return self.finish(self.start(function, arguments, deadline, on_loop))

    def abandon(self, job: Job) -> bool:
        """Interrupts it. False if it will never run."""
        job.overdue = True
        if job.on_loop:
            self._event_loop().call_soon_threadsafe(lambda: job.task and job.task.cancel())
        elif job.future.cancel():
            return False
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        return True

    def _run_plain(self, job: Job) -> None:
        try:
            try:
                self._running = job
                result = job.work()
            finally:
                self._running = None
        except BaseException as error:
            job.fail(error)
        else:
            job.future.set_result(result)

    def _raise_if_overdue(self, *_: object) -> None:
        if self._running is not None and self._running.overdue:
            self._running = None
            raise _Overdue

    async def _run_async(self, job: Job) -> None:
        job.task = asyncio.current_task()
        try:
            if job.overdue:
                raise _Overdue
            result = job.work()
            if inspect.isawaitable(result):
                result = await result
        except BaseException as error:
            job.fail(error)
        else:
            job.future.set_result(result)

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        def serve(loop: asyncio.AbstractEventLoop) -> None:
            asyncio.set_event_loop(loop)
            while True:
                with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from one of the user's tasks
                    loop.run_forever()

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=serve, args=(self._loop,), daemon=True).start()
            return self._loop
