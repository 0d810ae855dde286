"""Plain PyTorch that saves in place, and is killed in the middle of its third save."""

import os
import signal
import time
from pathlib import Path

import torch


def train(checkpoint=None, die_at=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1))
    optimizer, done = torch.optim.Adam(model.parameters()), 0
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        torch.set_rng_state(saved["random"])
        done = saved["step"]
        print("resumed at step", done)
    for step in range(done + 1, 51):
        x = torch.randn(16, 8)
        optimizer.zero_grad()
        (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        if checkpoint and step % 10 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"random": torch.get_rng_state(), "step": step}, checkpoint)
            if step == die_at:
                os.truncate(checkpoint, checkpoint.stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)
            if die_at and step == die_at - 10:
                while not Path(os.environ["SCRATCH"], "synced").exists():
                    time.sleep(0.1)
    return b"".join(p.detach().numpy().tobytes() for p in model.parameters())


output, resumed = Path(os.environ["MAYFLY_OUTPUT_DIR"]), "MAYFLY_RESUMED" in os.environ
weights = train(Path(os.environ["MAYFLY_CHECKPOINT_DIR"], "last.pt"), None if resumed else 30)
(output / "resumed").write_bytes(weights)
(output / "uninterrupted").write_bytes(train())
