"""PyTorch's process group, and DDP's gradients through libdistspawn."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Optional

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported any later, it keeps the group alive, which can abort at exit
from torch._C._distributed_c10d import GradBucket, HashStore  # dist has them too, but untyped

from ._buffer import Buffer
from ._job import Job
from ._ranks import get_world_size

__all__ = ["allreduce_hook", "process_group"]


@contextlib.contextmanager
def process_group(*, deterministic: Optional[bool] = None) -> Iterator[torch.device]:
    """Selects and yields this rank's device, with the default process group open.

    The backend is NCCL with GPUs, else Gloo. A group that is open already is left alone.
    deterministic follows the launcher's word of that name, unless it is given.
    """
    if deterministic is None:
        deterministic = os.environ.get("DISTSPAWN_DETERMINISTIC") == "1"
    with contextlib.ExitStack() as undo:
        if deterministic:
            _be_deterministic(undo)
        device = _select_device()
        if not dist.is_initialized():
            _open_group(device)
            undo.callback(_close_group)
        yield device


def _be_deterministic(undo: contextlib.ExitStack) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False


def _select_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    torch.cuda.set_device(device)
    return device


def _open_group(device: torch.device) -> None:
    backend = "nccl" if device.type == "cuda" else "gloo"
    if get_world_size() == 1:
        dist.init_process_group(backend, store=HashStore(), rank=0, world_size=1)
    elif "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        raise RuntimeError("RANK is not set; start with srun --distspawn, or srun distspawn run")


def _close_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def allreduce_hook(job: Job, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """For model.register_comm_hook(job, allreduce_hook): averages while backward goes on."""
    if dist.get_world_size() != job.size:
        raise RuntimeError(
            f"the process group has {dist.get_world_size()} ranks, but the job has {job.size}; "
            "start every rank with one launcher, such as srun --distspawn"
        )
    gradients = bucket.buffer()
    averaged: torch.futures.Future[torch.Tensor]
    if gradients.is_cuda and job.size > 1:
        averaged = torch.futures.Future(devices=[gradients.device])
        average = functools.partial(_on_gpu, job, gradients, averaged, _stream_for(job, gradients))
    else:
        averaged = torch.futures.Future()
        average = functools.partial(_on_host, job, gradients, averaged)

    def run() -> None:
        try:
            average()
        except Exception as error:
            averaged.set_exception(error)  # type: ignore[arg-type]

    job._submit(run)
    # DDP waits in C++, where set_exception looks like a result. A callback's exception does not.
    return averaged.then(lambda done: done.wait())


def _on_host(
    job: Job, gradients: torch.Tensor, averaged: torch.futures.Future[torch.Tensor]
) -> None:
    if job.size > 1:
        job._mean_on_host(Buffer(gradients))
    averaged.set_result(gradients)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _stream_for(job: Job, gradients: torch.Tensor) -> tuple[torch.cuda.Stream, torch.cuda.Event]:
    if job.gpus != [gradients.device.index]:
        raise RuntimeError(
            f"the model is on {gradients.device}, but rank {job.rank} drives GPUs {job.gpus}; "
            "run a task for each GPU, on the device that distspawn.torch.process_group gives"
        )
    ready = torch.cuda.current_stream(gradients.device).record_event()
    return _side_stream(gradients.device), ready


def _on_gpu(
    job: Job,
    gradients: torch.Tensor,
    averaged: torch.futures.Future[torch.Tensor],
    queue: tuple[torch.cuda.Stream, torch.cuda.Event],
) -> None:
    stream, ready = queue
    torch.cuda.set_device(gradients.device)  # a new thread starts on device 0
    with torch.cuda.stream(stream):
        stream.wait_event(ready)
        job._mean_on_gpu(Buffer(gradients, device="cuda"), stream.cuda_stream)
        averaged.set_result(gradients)  # which records an event on the current stream
