import json
import os

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
accelerator.backward(model(torch.randn(2, 4)).square().mean())
optimizer.step()
record = {
    "rank": accelerator.process_index,
    "size": accelerator.num_processes,
    "result": accelerator.unwrap_model(model).weight.tolist(),
}
os.write(1, f"{json.dumps(record)}\n".encode())
accelerator.end_training()
