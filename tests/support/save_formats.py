"""The smallest files that have the form of real trainers' saves."""

import io
import json
import struct
import zipfile

import numpy as np

from tests.support.trees import noise


def zipped(step, size=200):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("data.pkl"), noise(size, step))
    return archive.getvalue()


def safetensors(step):
    header = json.dumps({"w": {"data_offsets": [0, 100]}, "__metadata__": {}}).encode()
    return struct.pack("<Q", len(header)) + header + noise(100, step)


def array(step):
    np.save(file := io.BytesIO(), np.full((3, 4), step))
    return file.getvalue()


def trainer(step, **state):
    files = {
        "model.safetensors": safetensors(step),
        "training_args.bin": zipped(0),
        "optimizer.pt": zipped(step),
        "trainer_state.json": json.dumps({"global_step": step, **state}).encode(),
    }
    return {f"checkpoint-{step}/{name}": data for name, data in files.items()}


def without(files, ending):
    return {name: data for name, data in files.items() if not name.endswith(ending)}
