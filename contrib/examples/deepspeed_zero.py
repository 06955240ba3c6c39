"""DeepSpeed's ZeRO stage 2, with no deepspeed launcher or hostfile: see deepspeed_zero.sbatch.

deepspeed_zero.py [STEPS] goes on from checkpoints/, and saves there at its end.
"""

import sys

import deepspeed  # type: ignore[import-not-found]
import torch

CONFIG = {
    "train_micro_batch_size_per_gpu": 32,
    "optimizer": {"type": "Adam", "params": {"lr": 0.01, "torch_adam": True}},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10**6, "allgather_bucket_size": 10**6},
}


def main(steps: int) -> None:
    deepspeed.init_distributed()  # reads RANK, LOCAL_RANK, WORLD_SIZE and the master
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 8))
    engine, *_ = deepspeed.initialize(model=model, config=CONFIG)
    # It follows the file `latest`, which is written only after every rank has saved.
    engine.load_checkpoint("checkpoints")
    start, rank, size = engine.global_steps, engine.global_rank, engine.world_size
    for step in range(start, steps):
        generator = torch.Generator().manual_seed(step * size + rank)
        inputs = torch.randn(32, 8, generator=generator).to(engine.device)
        engine.backward(torch.nn.functional.mse_loss(engine(inputs), inputs.sin()))
        engine.step()
    engine.save_checkpoint("checkpoints")
    norm = torch.nn.utils.parameters_to_vector(model.parameters()).norm()
    print(f"rank {rank} of {size} went from step {start} to {steps}; the weights' norm is {norm}")
    deepspeed.comm.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
