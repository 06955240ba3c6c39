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
        threading.Thread(target=self._serve, name="distspawn", daemon=True).start()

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

    def stop(self) -> None:
        self._calls.put(None)
