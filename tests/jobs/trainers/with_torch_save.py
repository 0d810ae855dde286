"""In nanoGPT's manner: settings are globals, and out/ckpt.pt is overwritten every ten steps."""

import os
from pathlib import Path

import probe
import torch

init_from = "scratch"
exec(Path("configurator.py").read_text())

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1))
optimizer, done = torch.optim.Adam(model.parameters()), 0
if init_from == "resume":
    saved = torch.load("out/ckpt.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["random"])
    done = saved["done"]

os.makedirs("out", exist_ok=True)
for step in range(done, 50):
    probe.before_step(step)
    x = torch.randn(16, 8)
    optimizer.zero_grad()
    (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    if step % 10 == 9:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"random": torch.get_rng_state(), "done": step + 1}, "out/ckpt.pt")
