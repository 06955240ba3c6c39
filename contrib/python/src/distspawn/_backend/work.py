"""What PyTorch gets back from a call: something to wait for."""

import concurrent.futures
import datetime
from typing import Any, Optional

import torch
from torch._C import _distributed_c10d as c10d

Tensors = list[torch.Tensor]


class Work(c10d.Work):
    """outputs are the tensors that the call writes. outcome is None if it has already succeeded."""

    def __init__(
        self, outputs: Tensors, outcome: "Optional[concurrent.futures.Future[Any]]" = None
    ) -> None:
        super().__init__()
        self._outputs, self._outcome = outputs, outcome

    def wait(self, timeout: Optional[datetime.timedelta] = None) -> bool:
        """As in PyTorch, a timeout of 0 is none. After a timeout the call still goes on."""
        if self._outcome:
            seconds = timeout.total_seconds() if timeout else 0
            try:
                self._outcome.result(seconds if seconds > 0 else None)
            except concurrent.futures.TimeoutError:
                raise RuntimeError(f"distspawn: the wait timed out after {seconds:g} s") from None
        return True

    def is_completed(self) -> bool:
        return not self._outcome or self._outcome.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Optional[BaseException]:
        return self._outcome.exception() if self._outcome and self._outcome.done() else None

    def result(self) -> Tensors:
        self.wait()
        return self._outputs

    def _source_rank(self) -> int:
        sender = self._outcome.result() if self._outcome else None
        if not isinstance(sender, int):
            raise RuntimeError("distspawn: only a receive has a source rank")
        return sender

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future[Any]:
        ended: torch.futures.Future[Any] = torch.futures.Future()
        # C++ mistakes a future's set_exception for a result, but not what a callback raises.
        future = ended.then(lambda _: self.result())
        if self._outcome:
            self._outcome.add_done_callback(lambda _: ended.set_result(None))
        else:
            ended.set_result(None)
        return future
