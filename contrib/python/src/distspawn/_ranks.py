"""Rank queries for code with no Job at hand, such as a logger.

They use the most recently opened job, or else the launcher's environment variables.
"""

import functools
import os
from collections.abc import Iterator
from typing import Any, Callable, Optional, TypeVar

from ._job import init, open_jobs

Result = TypeVar("Result")


def _launchers_variables() -> Iterator[tuple[str, str]]:
    yield "RANK", "WORLD_SIZE"
    # mpirun's ranks inherit Slurm's variables from its daemons, which are the tasks of a step. The
    # PMIx namespace tells them from the tasks of an srun that one of those ranks has started.
    if not os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.pmix."):
        yield "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, but is not a rank.
    yield "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"


def _rank_and_size() -> tuple[int, int]:
    if open_jobs:
        return open_jobs[-1].rank, open_jobs[-1].size
    for rank, size in _launchers_variables():
        if os.environ.get(rank) and os.environ.get(size):
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def get_rank() -> int:
    """This process's rank, from the open job or else the launcher. 0 outside a job."""
    return _rank_and_size()[0]


def get_world_size() -> int:
    """The number of ranks. 1 outside a job."""
    return _rank_and_size()[1]


def _barrier() -> None:
    if open_jobs:
        open_jobs[-1].barrier()
    elif get_world_size() > 1:
        with init() as job:
            job.barrier()


def only_on_rank(
    rank: int, sync: bool = False
) -> Callable[[Callable[..., Result]], Callable[..., Optional[Result]]]:
    """A decorator: the function runs on that rank, and gives None on the others.

    With sync, all ranks meet at a barrier afterwards, even if the function raised.
    """
    if not isinstance(rank, int):
        raise TypeError("only_on_rank takes a rank, as in @only_on_rank(0)")

    def decorate(function: Callable[..., Result]) -> Callable[..., Optional[Result]]:
        @functools.wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Optional[Result]:
            if not 0 <= rank < get_world_size():
                raise ValueError(f"there is no rank {rank} in a job of {get_world_size()}")
            try:
                return function(*arguments, **keywords) if get_rank() == rank else None
            finally:
                if sync:
                    _barrier()

        return guarded

    return decorate
