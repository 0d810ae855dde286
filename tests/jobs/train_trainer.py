"""Hugging Face Trainer, killed in its third save: after the weights, before the optimizer."""

import os
import signal
import tempfile
import time
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments, set_seed


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x, labels):
        return {"loss": (self.layers(x).squeeze(1) - labels).square().mean()}


class Doomed(Trainer):
    def _save_optimizer_and_scheduler(self, directory):
        if self.state.global_step == 30:
            while not Path(os.environ["SCRATCH"], "synced").exists():
                time.sleep(0.1)
            time.sleep(2)  # the torn save lies quiet and closed
            os.kill(os.getpid(), signal.SIGKILL)
        super()._save_optimizer_and_scheduler(directory)


def train(kind, directory, resume):
    set_seed(0)
    rows = [{"x": x, "labels": x.sum()} for x in torch.randn(400, 8)]
    arguments = TrainingArguments(
        directory, max_steps=50, save_steps=10, learning_rate=0.01, report_to=[], use_cpu=True
    )
    trainer = kind(Model(), arguments, train_dataset=rows)
    trainer.train(resume_from_checkpoint=resume)
    return b"".join(p.detach().numpy().tobytes() for p in trainer.model.parameters())


output, resumed = Path(os.environ["MAYFLY_OUTPUT_DIR"]), "MAYFLY_RESUMED" in os.environ
checkpoints = os.environ["MAYFLY_CHECKPOINT_DIR"]
if resumed:
    print("resumed at step", max(os.listdir(checkpoints)).removeprefix("checkpoint-"))
(output / "resumed").write_bytes(train(Trainer if resumed else Doomed, checkpoints, resumed))
with tempfile.TemporaryDirectory() as directory:
    (output / "uninterrupted").write_bytes(train(Trainer, directory, False))
