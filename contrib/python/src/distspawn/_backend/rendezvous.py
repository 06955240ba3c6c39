"""Makes a C handle for a group, whose ranks meet through PyTorch's store.

A store outlives destroy_process_group, and torchrun's outlives a restart, so any key of a fixed
name may hold what an earlier group left. The ranks therefore first agree on a fresh prefix:

    rank N   sets hello/N to a random token, and waits for welcome/TOKEN
    rank 0   reads hello/N, and sets welcome/TOKEN to the prefix
    rank N   sets PREFIX/joined/N
    rank 0   reads hello/N again until that key appears, as the token may have been an old one

Each all-gather then goes through rank 0, so a rank adds a constant number of operations.
"""

import ctypes
import datetime
import errno
import secrets
import time
from collections.abc import Iterator

from torch._C._distributed_c10d import PrefixStore, Store

from .._library import ALLGATHER, function

_VALUE_MAX = 4 << 20  # a TCPStore refuses values of more than 8 MiB


def attempts(seconds: float) -> Iterator[None]:
    """Yields at once, and then after ever longer pauses, until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, 0.05)
        yield


class Rendezvous:
    """After join, store has keys that only this group has used."""

    def __init__(self, store: Store, rank: int, size: int, timeout: datetime.timedelta) -> None:
        self.store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._round = 0

    def join(self, handle: ctypes.c_void_p, job_rank: int) -> None:
        raised: list[Exception] = []

        def allgather(_: int, mine: int, everyones: int, size: int) -> int:
            try:
                data = self._allgather(ctypes.string_at(mine, size))
            except Exception as error:  # it cannot pass through C
                raised.append(error)
                return -errno.EIO
            ctypes.memmove(everyones, data, len(data))
            return 0

        if self._rank == 0:
            self._offer_prefix()
        else:
            self._accept_prefix()
        place, seconds = (self._rank, self._size, job_rank), self._timeout.total_seconds()
        try:
            function("private_join")(handle, *place, seconds, ALLGATHER(allgather), None)
        finally:
            if raised:
                raise raised[0]

    def _offer_prefix(self) -> None:
        prefix, shared = secrets.token_hex(8), self.store
        tokens: dict[int, str] = {}

        def welcome(rank: int) -> None:
            token = self._get(f"hello/{rank}", rank).decode()
            if tokens.get(rank) != token:
                tokens[rank] = token
                shared.set(f"welcome/{token}", prefix)

        for rank in range(1, self._size):
            welcome(rank)
        for rank in range(1, self._size):
            for _ in attempts(self._timeout.total_seconds()):
                if shared.check([f"{prefix}/joined/{rank}"]):
                    break
                welcome(rank)
            else:
                raise self._absence(rank)
        self.store = PrefixStore(prefix, shared)

    def _accept_prefix(self) -> None:
        token = secrets.token_hex(8)
        self.store.set(f"hello/{self._rank}", token)
        self.store = PrefixStore(self._get(f"welcome/{token}", 0).decode(), self.store)
        self.store.set(f"joined/{self._rank}", "")

    def _allgather(self, mine: bytes) -> bytes:
        self._round += 1
        total = len(mine) * self._size
        pieces = {f"{self._round}/all/{at}": at for at in range(0, total, _VALUE_MAX)}
        if self._rank == 0:
            theirs = (self._get(f"{self._round}/{rank}", rank) for rank in range(1, self._size))
            everyones = b"".join([mine, *theirs])
            for key, at in pieces.items():
                self._set(key, everyones[at : at + _VALUE_MAX])
        else:
            self._set(f"{self._round}/{self._rank}", mine)
            everyones = b"".join(self._get(key, 0) for key in pieces)
        if len(everyones) != total:
            raise RuntimeError("the ranks disagree on the world size or on distspawn's version")
        return everyones

    def _set(self, key: str, value: bytes) -> None:
        self.store.set(key, value)  # type: ignore[arg-type]

    def _get(self, key: str, writer: int) -> bytes:
        try:
            self.store.wait([key], self._timeout)
            return self.store.get(key)
        except RuntimeError as error:
            raise self._absence(writer) from error

    def _absence(self, rank: int) -> RuntimeError:
        return RuntimeError(
            f"rank {rank} of the group's {self._size} did not answer within the timeout of "
            f"{self._timeout.total_seconds():g} s, or the store has gone; every rank must make "
            "the same groups in the same order"
        )
