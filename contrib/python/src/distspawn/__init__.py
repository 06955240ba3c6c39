"""Ranks, collectives and spawning, from libdistspawn. PyTorch's part is distspawn.torch."""

from ._job import Job, init
from ._library import Error
from ._ranks import get_rank, get_world_size, only_on_rank
from ._spawn import WorkerError, spawn

__all__ = [
    "Error",
    "Job",
    "WorkerError",
    "get_rank",
    "get_world_size",
    "init",
    "only_on_rank",
    "spawn",
]
