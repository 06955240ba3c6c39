"""Lightning's DDP strategy, with gradients averaged by libdistspawn: see lightning_hook.sbatch."""

import lightning
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

import distspawn
import distspawn.torch


class Line(lightning.LightningModule):
    def __init__(self, job: distspawn.Job) -> None:
        super().__init__()
        self.job = job
        self.layer = torch.nn.Linear(1, 1)

    def on_train_start(self) -> None:
        # DDPStrategy(ddp_comm_hook=...) does the same, but only on GPUs.
        model = self.trainer.strategy.model
        assert isinstance(model, DistributedDataParallel)
        model.register_comm_hook(self.job, distspawn.torch.allreduce_hook)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        loss = torch.nn.functional.mse_loss(self.layer(inputs), targets)
        self.job_loss = self.job.weighted_mean(loss, weight=len(inputs))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.2)


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(2048, 1)
    with distspawn.init() as job:
        model = Line(job)
        trainer = lightning.Trainer(
            strategy="ddp",
            num_nodes=job.node_count,
            devices=job.local_size,
            max_steps=60,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(model, DataLoader(TensorDataset(inputs, 3 * inputs + 1), batch_size=16))
        job.check_binding()
        if job.is_main:
            line = f"y = {model.layer.weight.item():.3f}x + {model.layer.bias.item():.3f}"
            print(f"{job.size} ranks learnt {line}, with a loss of {model.job_loss:.4f}")


if __name__ == "__main__":
    main()
