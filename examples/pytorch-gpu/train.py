"""Train a small network on handwritten digits, on the GPU when there is one.

The data is the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak,
1998), as shipped with scikit-learn.
"""

import argparse
import json
import os
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

NETWORKS = {
    "mlp": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)),
    "cnn": lambda: nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 10),
    ),
}


def log_metrics(**values):
    with open(os.environ.get("MAYFLY_METRICS_FILE", os.devnull), "a") as metrics:
        print(json.dumps(values), file=metrics)


parser = argparse.ArgumentParser()
parser.add_argument("network", choices=NETWORKS)
parser.add_argument("--epochs", type=int, default=20)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
print("training on", torch.cuda.get_device_name() if device == "cuda" else "the CPU")

digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32, device=device).unsqueeze(1)
labels = torch.tensor(digits.target, device=device)
held_out, training = torch.randperm(len(labels)).tensor_split([450])

model = NETWORKS[args.network]().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for epoch in range(args.epochs):
    for batch in training[torch.randperm(len(training))].split(64):
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch + 1}: loss {loss.item():.4f}")
    log_metrics(epoch=epoch + 1, epochs=args.epochs, loss=loss.item())

with torch.no_grad():
    accuracy = (model(images[held_out]).argmax(1) == labels[held_out]).float().mean().item()
log_metrics(accuracy=accuracy)
torch.save(model.state_dict(), "weights.pt")
Path("metrics.json").write_text(json.dumps({"accuracy": accuracy, "device": device}))
print(f"{args.network}: accuracy {accuracy:.3f} on {len(held_out)} held-out digits")
