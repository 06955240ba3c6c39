"""A thread that runs a job's C calls in order, so that the main thread can handle signals."""

import queue
import threading
from concurrent.futures import Future
from typing import Any, Callable, Optional


class CallThread:
    """Unlike a ThreadPoolExecutor, it lets Python exit while a rendezvous still waits."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Optional[Callable[[], None]]] = queue.SimpleQueue()
        self._last: Optional[Future[Any]] = None
        self._thread = threading.Thread(target=self._serve, name="distspawn", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            del call  # release the caller's buffers before waiting for the next call

    def submit(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        future: Future[Any] = Future()

        def call() -> None:
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

        self._last = future
        self._calls.put(call)
        return future

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def catch_up(self, future: "Future[Any]") -> None:
        """Runs the calls up to this one, for a callback on this thread that may wait for it."""
        while not future.done() and (call := self._calls.get()):
            call()

    def stop(self) -> None:
        self._calls.put(None)

    def join(self, timeout: float) -> None:
        if not self.is_current:
            self._thread.join(timeout)
