"""DDP on gloo with sharded checkpoints. Waits to be killed at step 3 while $SCRATCH/hang exists."""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

scratch, output, checkpoints = (
    Path(os.environ[name]) for name in ("SCRATCH", "MAYFLY_OUTPUT_DIR", "MAYFLY_CHECKPOINT_DIR")
)
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
first = 0
if "MAYFLY_RESUMED" in os.environ:
    first = max(int(folder.name.partition("-")[2]) for folder in checkpoints.iterdir())
    dcp.load(model.state_dict(), checkpoint_id=checkpoints / f"step-{first}")
parallel = torch.nn.parallel.DistributedDataParallel(model)
print(f"rank {rank} of {dist.get_world_size()} starts after step {first}")


def loss_at(step, of_rank, network):
    data = torch.randn(16, 8, generator=torch.Generator().manual_seed(10 * step + of_rank))
    return (network(data) - data.sum(1, keepdim=True)).square().mean()


def descend(network, loss):
    network.zero_grad()
    loss.backward()
    with torch.no_grad():
        for weight in network.parameters():
            weight -= 0.05 * weight.grad


for step in range(first + 1, 6):
    while step == 3 and (scratch / "hang").exists():
        time.sleep(0.1)
        dist.barrier()
    descend(parallel, loss_at(step, rank, parallel))
    dcp.save(model.state_dict(), checkpoint_id=checkpoints / f"step-{step}")

# The same five steps in one process, on both ranks' data.
torch.manual_seed(0)
alone = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
for step in range(1, 6):
    descend(alone, (loss_at(step, 0, alone) + loss_at(step, 1, alone)) / 2)
pairs = zip(model.parameters(), alone.parameters(), strict=True)
error = max((ours - theirs).abs().max().item() for ours, theirs in pairs)
(output / f"rank-{rank}.json").write_text(json.dumps({"first": first, "error": error}))
dist.destroy_process_group()
