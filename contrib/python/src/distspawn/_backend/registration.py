"""Tells PyTorch of the backend.

The rest of distspawn.torch works with older versions of PyTorch than the backend does, so the
backend's modules are imported only once the version is known.
"""

import sys
from typing import Any

import torch
import torch.distributed as dist

from . import NAME

_OLDEST = (2, 8)
_IS_SERVED = tuple(map(int, torch.__version__.split(".")[:2])) >= _OLDEST


def register() -> None:
    if NAME in dist.Backend.backend_list:
        return
    dist.Backend.register_backend(NAME, _create_group, extended_api=True, devices=["cpu"])
    if _IS_SERVED:
        from . import wrappers

        wrappers.install()


def _create_group(options: Any, _: object) -> dist.ProcessGroup:
    if not _IS_SERVED:
        raise RuntimeError(
            f"the backend distspawn needs PyTorch {_OLDEST[0]}.{_OLDEST[1]} or later, not "
            f"{torch.__version__}; update PyTorch, or use gloo"
        )
    from .communicator import Communicator
    from .group import Group

    # PyTorch does not pass us the group that ours replaces, which has the other devices' backends.
    others = sys._getframe(1).f_locals.get("pg")
    if not isinstance(others, dist.ProcessGroup):
        raise RuntimeError(f"distspawn does not know PyTorch {torch.__version__}; update distspawn")
    rank, members = options.group_rank, options.global_ranks_in_group
    job_rank = members[rank] if members else rank
    communicator = Communicator(options.store, rank, options.group_size, job_rank, options.timeout)
    return Group(others, communicator, job_rank)
