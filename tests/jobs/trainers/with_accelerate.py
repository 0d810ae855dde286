"""Eight epochs, each saved under the name that Accelerate gives it."""

import argparse

import probe
import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--resume_from_checkpoint")
parser.add_argument("--total_limit", type=int)
parser.add_argument("--number_from_zero", action="store_true")
arguments = parser.parse_args()

set_seed(0)
naming = ProjectConfiguration(
    ".", automatic_checkpoint_naming=True, total_limit=arguments.total_limit
)
accelerator = Accelerator(project_config=naming)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
if arguments.resume_from_checkpoint:
    accelerator.load_state(arguments.resume_from_checkpoint)
done = schedule.state_dict()["last_epoch"]
if not arguments.number_from_zero:  # Accelerate itself refuses to write over checkpoint_0
    accelerator.project_configuration.iteration = done

for epoch in range(done, 8):
    probe.before_step(epoch)
    x = torch.randn(16, 8)
    optimizer.zero_grad()
    accelerator.backward((model(x) - x.sum(1, keepdim=True)).square().mean())
    optimizer.step()
    schedule.step()
    if epoch < 7:
        accelerator.save_state()
accelerator.save_model(model, "final")
