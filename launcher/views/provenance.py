"""What made a run, in words. The terminal and the report say the same."""

import shlex
from collections import Counter
from collections.abc import Sequence

from agent.core.placeholders import Command
from launcher.base.text import count, size
from launcher.runs.made_of import Content, Provenance
from launcher.runs.status import RunStatus

MAX_INPUTS = 8
# Those whose version most often explains a difference between two runs.
_NOTABLE = ("torch", "jax", "tensorflow", "transformers", "lightning", "scikit-learn", "numpy")


def facts(run: RunStatus) -> dict[str, list[str]]:
    """The lines under each label. What is not known has none."""
    made = run.provenance or Provenance()
    inputs = [f"{each.path}: {_measure(each)}" for each in made.inputs]
    if more := len(inputs[MAX_INPUTS:]):
        inputs[MAX_INPUTS:] = [f"and {more:,} more, which `status --json` lists"]
    changes = ", with uncommitted changes" if run.git_dirty else ""
    found: dict[str, Sequence[str | None]] = {
        "Owner": [run.owner],
        "Command": _lines(run.command),
        "Requirements": [made.requirements],
        "Setup": _lines(made.setup),
        "Commit": [run.git_commit and f"{run.git_commit}{changes}"],
        "Code": [_measure(made.code)] if made.code else [],
        "Inputs": inputs,
        "Image": [run.image],
        "Driver": [_driver(made)],
        "Python": [made.python and f"{made.python_version or 'unknown version'} at {made.python}"],
        "Packages": [_packages(made)],
    }
    known = {label: [line for line in lines if line] for label, lines in found.items()}
    return {label: lines for label, lines in known.items() if lines}


def _lines(command: Command | None) -> list[str]:
    return (shlex.join(command) if isinstance(command, list) else command or "").split("\n")


def _measure(content: Content) -> str:
    files = count(content.files, "file") if content.files != 1 else ""
    size_text = "" if content.size is None else size(content.size)
    return ", ".join(filter(None, (content.hash or "no hash", files, size_text)))


def _driver(made: Provenance) -> str:
    gpus = " and ".join(f"{number} x {name}" for name, number in Counter(made.gpus).items())
    parts = (made.driver, made.cuda and f"up to CUDA {made.cuda}", gpus and f"on {gpus}")
    return ", ".join(filter(None, parts))


def _packages(made: Provenance) -> str:
    if not made.packages:
        return ""
    notable = [f"{name} {made.packages[name]}" for name in _NOTABLE if name in made.packages]
    with_notable = f", with {', '.join(notable)}" if notable else ""
    return f"{len(made.packages):,}{with_notable}; `status --json` lists them"
