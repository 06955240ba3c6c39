"""Lightning as its manual has it. With an argument, it waits in its first step for a signal."""

import json
import os
import sys
import time
from pathlib import Path

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, _index):
        if sys.argv[1:]:
            Path(f"training{self.global_rank}").touch()
            # Lightning saves inside its signal handler, so no rank may be in a collective then.
            time.sleep(600)
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


model = Model()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=2,
    num_nodes=2,
    max_epochs=10_000 if sys.argv[1:] else 2,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=2))
result = model.layer.weight.tolist()
record = {"rank": trainer.global_rank, "size": trainer.world_size, "result": result}
os.write(1, f"{json.dumps(record)}\n".encode())
