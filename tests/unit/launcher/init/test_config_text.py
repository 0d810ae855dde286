"""The launcher.toml that `init` writes for a project."""

import tomllib

import pytest

from launcher.init.config_text import config_text, guess_project
from launcher.init.guess import TORCH_IMAGE

MAIN = "if __name__ == '__main__': pass\n"


def config_for(world, files):
    for path, text in files.items():
        world.write(path, text)
    return tomllib.loads(config_text(world.root, guess_project(world.root, world.reporter)))


@pytest.mark.parametrize(
    ("files", "command", "requirements", "base"),
    [
        (
            {"requirements.txt": "Torch==2.4\r\n", "eval.py": MAIN, "scripts/train_lm.py": MAIN},
            "python scripts/train_lm.py",
            "requirements.txt",
            TORCH_IMAGE,
        ),
        (
            {"uv.lock": "", ".python-version": "3.13\n", "main.py": "import torch"},
            "python main.py",
            "uv.lock",
            "python:3.13",
        ),
        (
            {
                "pyproject.toml": '[project]\nrequires-python = "<3.12"\ndependencies = ["a>=1"]',
                "src/lm/__init__.py": "",
                "src/lm/train.py": MAIN + "'--save_dir', '--ckpt-dir'",
            },
            "env PYTHONPATH=src python -m lm.train --save_dir {output} --ckpt-dir {checkpoints}",
            "pyproject.toml",
            "python:3.11-slim",
        ),
        (
            {"venv/pyvenv.cfg": "", "venv/train.py": "import torch", "fit.py": MAIN},
            "python fit.py",
            None,
            "python:3.12-slim",
        ),
        ({"train.py": "import numpy as np, torch"}, "python train.py", None, TORCH_IMAGE),
        ({"pyproject.toml": "[broken"}, "python train.py --out {output}", None, "python:3.12-slim"),
    ],
)
def test_the_config_fits_the_project(world, files, command, requirements, base):
    config = config_for(world, files)
    assert (config["command"], config.get("requirements")) == (command, requirements)
    assert "setup" not in config
    assert config["image"] == {"base": base}


def test_a_pyproject_for_tools_does_not_make_a_cargo_project_python(world):
    files = {"Cargo.toml": '[package]\nname = "model"', "src/main.rs": "fn main() {}"}
    (binary,) = config_for(world, files | {"pyproject.toml": "[tool.ruff]"})["inputs"]["binaries"]
    assert binary.endswith("release/model")


def test_an_image_without_the_torch_that_the_script_imports_is_pointed_out(world):
    world.write(".python-version", "3.11")
    world.write("train.py", "import torch")
    assert "python:3.11 has no PyTorch" in " ".join(guess_project(world.root, world.reporter).to_do)
    world.write("requirements.txt", "torch")
    assert "no PyTorch" not in " ".join(guess_project(world.root, world.reporter).to_do)


def test_a_file_that_cannot_be_read_is_named(world):
    config_for(world, {"pyproject.toml": "[broken"})
    assert "pyproject.toml is left out of the guess" in world.reporter.text
