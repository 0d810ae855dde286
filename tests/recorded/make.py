"""Records what real trainers print and write, for the tests of the metrics that the agent finds.

    python -P make.py NAME     in an environment that has that trainer

Each folder gets `output.txt`, the files of metrics, and `expected.json`: what the trainer itself,
or TensorBoard's own reader, says that the curves are.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def tensorboard():
    import numpy
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("runs/first") as writer:
        writer.add_hparams({"lr": 0.1}, {"hp_metric": -1}, run_name=".")
        for step in range(0, 300, 10):
            writer.add_scalar("Loss/train", 1 / (step + 1), step)
            writer.add_scalar("lr", step / 1000, step, new_style=True)
            writer.add_scalar("exact", 1 / 3, step, new_style=True, double_precision=True)
            writer.add_scalar("grad_norm", float("nan") if step == 20 else 1.0, step)
            writer.add_scalars("accuracy", {"cats": step / 300, "dogs": step / 600}, step)
        writer.add_histogram("weights", numpy.arange(10.0), 1)
        writer.add_image("sample", numpy.zeros((3, 8, 8)), 1)
        writer.add_text("note", "loss 3", 1)


def keras():
    import keras
    import numpy

    x = numpy.random.default_rng(0).normal(size=(256, 4))
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    log = keras.callbacks.TensorBoard(write_graph=False)
    return model.fit(x, x[:, 0] > 0, epochs=4, validation_split=0.25, callbacks=[log]).history


def ultralytics():
    import numpy
    from PIL import Image
    from ultralytics import YOLO

    for path in (f"data/{s}/{c}/{n}.png" for s in ("train", "val") for c in "ab" for n in range(8)):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Image.fromarray(numpy.full((32, 32, 3), 200 * ("/a/" in path), "uint8")).save(path)
    model = YOLO("yolo11n-cls.yaml")
    model.train(data="data", epochs=3, imgsz=32, batch=4, workers=0, plots=False, amp=False)


def trainer(report_to="none"):
    import torch
    import transformers

    config = transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (160, 4))]
    arguments = transformers.TrainingArguments(
        logging_steps=7, eval_strategy="epoch", save_steps=25, report_to=report_to
    )
    model = transformers.GPT2LMHeadModel(config)
    training = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    training.train()
    return training.state.log_history


def trainer_with_events():
    return trainer("tensorboard")


def lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, x):
            loss = (self.layer(x) - x.sum(1, keepdim=True)).square().mean()
            self.log("train_loss", loss, prog_bar=True, on_epoch=True)
            return loss

        def validation_step(self, x):
            self.log("val_loss", (self.layer(x) - x.sum(1, keepdim=True)).square().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    batches = torch.utils.data.DataLoader(torch.randn(240, 8), batch_size=4)
    bar = lightning.pytorch.callbacks.TQDMProgressBar()
    lightning.Trainer(max_epochs=3, callbacks=bar).fit(Model(), batches, batches)


def events_in(folder):
    """By file and tag."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    found = {}
    for file in sorted(folder.rglob("*tfevents*")):
        curves = found[str(file.relative_to(folder))] = {}
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                if value.tensor.dtype in (1, 2) and not value.tensor.tensor_shape.dim:
                    point = [event.step, make_ndarray(value.tensor).item()]
                    curves.setdefault(value.tag, []).append(point)
    return found


def record(name):
    target, work = Path(__file__).resolve().with_name(name), Path(tempfile.mkdtemp())
    command = [sys.executable, "-uP", os.path.abspath(__file__), name, "train"]
    done = subprocess.run(command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout.decode()
    shutil.rmtree(target, ignore_errors=True)
    for pattern in ("*tfevents*", "*.csv", "trainer_state.json"):
        for number, file in enumerate(sorted(work.rglob(pattern))):
            copy = target / file.relative_to(work)
            if "tfevents" in pattern:  # their names have the host's in them
                copy = copy.with_name(f"events.out.tfevents.{number}")
                copy = Path(str(copy).replace(f"_{os.uname().nodename}", "_host"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    without_folders = re.sub(rb"(?<![\w.%])(?:/[\w.-]+){2,}", b"PATH", done.stdout)
    (target / "output.txt").write_bytes(without_folders)
    has_events = any(target.rglob("*tfevents*"))
    history = json.loads((work / "history").read_text())
    expected = {"history": history, "events": events_in(target) if has_events else {}}
    (target / "expected.json").write_text(json.dumps(expected) + "\n")


if sys.argv[2:]:
    Path("history").write_text(json.dumps(globals()[sys.argv[1]]()))
else:
    record(sys.argv[1])
