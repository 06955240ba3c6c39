"""Fine-tunes distilgpt2 with Hugging Face's Trainer, and survives a kill: see hf_trainer.sbatch.

hf_trainer.py TEXT_FILE [STEPS [SAVE_EVERY]] saves to checkpoints/.
"""

import gc
import sys
from pathlib import Path
from typing import Any, Optional

import torch
import torch.distributed as dist
from transformers import AutoTokenizer, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

MODEL, TOKENS = "distilbert/distilgpt2", 32
CHECKPOINTS = Path("checkpoints")


class MarkWhole(TrainerCallback):
    """Trainer writes a checkpoint in place, so nothing else tells whether all ranks finished it."""

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if dist.is_initialized():
            dist.barrier()
        if state.is_world_process_zero:
            (CHECKPOINTS / f"checkpoint-{state.global_step}" / "whole").touch()


def last_whole_checkpoint() -> Optional[str]:
    """resume_from_checkpoint=True would take the newest folder, even if it is half written."""
    folders = [str(mark.parent) for mark in CHECKPOINTS.glob("checkpoint-*/whole")]
    return max(folders, key=lambda folder: int(folder.rpartition("-")[2]), default=None)


def read_samples(path: str) -> list[dict[str, torch.Tensor]]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer(Path(path).read_text(), verbose=False)["input_ids"])
    return [{"input_ids": row, "labels": row} for row in tokens.unfold(0, TOKENS, TOKENS)]


def train(text_file: str, steps: str = "200", save_every: str = "50") -> None:
    arguments = TrainingArguments(
        output_dir=str(CHECKPOINTS),
        # Without it, each rank on a machine with no GPU silently trains alone.
        use_cpu=not torch.cuda.is_available(),
        max_steps=int(steps),
        per_device_train_batch_size=2,
        ddp_find_unused_parameters=False,
        logging_steps=int(save_every),
        disable_tqdm=True,
        save_steps=int(save_every),
        save_total_limit=2,  # the older one must last until the newer one is marked
    )
    model = GPT2LMHeadModel.from_pretrained(MODEL)
    # Only the last block learns, so that CPUs are enough.
    model.requires_grad_(False).transformer.h[-1].requires_grad_(True)
    trainer = Trainer(
        model, arguments, train_dataset=read_samples(text_file), callbacks=[MarkWhole()]
    )
    checkpoint = last_whole_checkpoint()
    if trainer.is_world_process_zero():
        print(f"{arguments.world_size} ranks start from {checkpoint or MODEL}")
    trainer.train(resume_from_checkpoint=checkpoint)


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    train(*sys.argv[1:])
    if dist.is_initialized():
        gc.collect()  # if DDP outlives a Gloo group, freeing it can deadlock
        dist.destroy_process_group()
