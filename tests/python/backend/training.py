"""PyTorch's ways to train in parallel. Each runs on our backend and on Gloo, which must agree."""

import torch
import torch._dynamo  # or else each rank would import it
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from ranks import SIZE, close_group, open_group
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def like_gloo(train):
    def check(rank):
        ours = train(rank)
        close_group()
        open_group("gloo")
        theirs = train(rank)
        dist.barrier()
        assert ours
        torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12)

    return check


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(7, 12), nn.Tanh(), nn.Linear(12, 7)).double()


def batch(seed):
    return torch.randn(6, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def whole(tensors):
    return [each.full_tensor() if isinstance(each, DTensor) else each for each in tensors]


def trained(model, seed, make_batch=batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        model(make_batch(10 * seed + step)).square().mean().backward()
        optimizer.step()
    return whole(model.parameters())


def sharded(model, mesh):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def split_by_features(model):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return parallelize_module(model, init_device_mesh("cpu", (SIZE,)), plan)


@like_gloo
def check_ddp(rank):
    model = DistributedDataParallel(network(rank), bucket_cap_mb=1e-4, find_unused_parameters=True)
    return trained(model, rank)


@like_gloo
def check_ddp_with_sparse_gradients(rank):
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Embedding(50, 3, sparse=True).double())
    return trained(model, rank, lambda seed: torch.arange(seed, seed + rank + 9))


@like_gloo
def check_ddp_with_a_hook_that_chains_collectives(rank):
    model = DistributedDataParallel(network())
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.5)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return trained(model, rank)


@like_gloo
def check_fsdp(rank):
    return trained(sharded(network(), init_device_mesh("cpu", (SIZE,))), rank)


@like_gloo
def check_fsdp_on_a_mesh_of_two_dimensions(rank):
    mesh = init_device_mesh("cpu", (SIZE, 1), mesh_dim_names=("replicate", "shard"))
    return trained(sharded(network(), mesh), rank)


@like_gloo
def check_tensor_parallelism(rank):
    rows = distribute_tensor(batch(rank), init_device_mesh("cpu", (SIZE,)), [Shard(0)])
    moved = [rows.redistribute(placements=[to]).to_local() + 0 for to in (Shard(1), Replicate())]
    return trained(split_by_features(network()), 0) + moved


@like_gloo
def check_compiled_tensor_parallelism(rank):
    torch._dynamo.reset()
    model = torch.compile(split_by_features(network()), backend="aot_eager", fullgraph=True)
    return trained(model, 0)


@like_gloo
def check_pipelining(rank):
    model = network(rank)
    stage = PipelineStage(model, rank, SIZE, torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=3, loss_fn=nn.functional.mse_loss)
    for step in range(2):
        inputs = [batch(step)] if rank == 0 else []
        schedule.step(*inputs, target=batch(9) if rank == SIZE - 1 else None)
    return [parameter.grad for parameter in model.parameters()]


@like_gloo
def check_checkpoints(rank):
    """They are saved from FSDP's shards, and loaded into those of tensor parallelism."""
    saved = get_model_state_dict(sharded(network(1), init_device_mesh("cpu", (SIZE,))))
    loaded = []
    for name, save in [
        ("now", checkpoint.save),
        ("later", lambda *a, **k: checkpoint.async_save(*a, **k).result()),
    ]:
        save(saved, checkpoint_id=f"{name}-{dist.get_backend()}")
        state = get_model_state_dict(split_by_features(network(2)))
        checkpoint.load(state, checkpoint_id=f"{name}-{dist.get_backend()}")
        loaded += whole(state.values())
    torch.testing.assert_close(loaded, list(network(1).parameters()) * 2)
    return loaded
