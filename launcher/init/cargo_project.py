"""Finds the programs of a Cargo package or workspace, without needing cargo."""

import glob
import os
import platform
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from launcher.base.tables import at
from launcher.init.guess import (
    PLAIN_IMAGE,
    TORCH_IMAGE,
    FileReader,
    Guess,
    shell_word,
)

POD_TARGET = "x86_64-unknown-linux-gnu"

_CUDA_CRATES = re.compile(r"\b(cuda\w*|cudnn|cust|tch)\b")
_PARSERS = re.compile(r"\b(clap|structopt|argh|bpaf|gumdrop)\b")


class Program(NamedTuple):
    kind: str  # bin or example
    name: str
    features: tuple[str, ...] = ()
    source: Path = Path()


def guess_cargo(root: Path, read: FileReader) -> Guess | None:
    packages = _packages(root, read)
    programs = [p for folder, manifest in packages.items() for p in _programs(folder, manifest)]
    if not programs:
        return None
    trainers = [program for program in programs if "train" in program.name.lower()]
    fitting = trainers or [program for program in programs if program.kind == "bin"] or programs
    # They share the pod's PATH, so a name can be there only once.
    fitting = sorted({program.name: program for program in fitting}.values())
    chosen = fitting if trainers else fitting[:1]
    commands = dict(zip(_model_names(fitting), (_command(p, read) for p in fitting), strict=True))

    is_like_a_pod = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    target = _target_directory(root, read)
    release = target / ("" if is_like_a_pod else POD_TARGET) / "release"

    def file_of(program: Program) -> Path:
        return release / ("examples" if program.kind == "example" else "") / program.name

    files = list(map(file_of, chosen))
    found = Guess(
        kind="a Cargo workspace" if len(packages) > 1 else "a Cargo package",
        command=_command(chosen[0], read),
        models=commands if len(chosen) > 1 else {},
        base=TORCH_IMAGE if _CUDA_CRATES.search(str(list(packages.values()))) else PLAIN_IMAGE,
        binaries=[os.path.relpath(file, root) for file in files],
        exclude=["/target"],
        to_do=[f"Give {', '.join(p.name for p in chosen)} the arguments needed in `command`."],
    )
    if len(fitting) > len(chosen):
        found.other_models = commands
        found.binaries = [os.path.relpath(file_of(program), root) for program in fitting]
    if not all(file.is_file() for file in files):
        build = ["cargo", "build", "--release", *(["--workspace"] if len(packages) > 1 else [])]
        build += [] if is_like_a_pod else ["--target", POD_TARGET]
        build += [word for program in chosen for word in (f"--{program.kind}", program.name)]
        if features := sorted({feature for program in chosen for feature in program.features}):
            build += ["--features", ",".join(features)]
        found.to_do.append(f"Build before you spawn: {shlex.join(build)}")
    return found


def _command(program: Program, read: FileReader) -> str:
    """Passes {output} only to a program with no argument parser, since a parser would refuse it."""
    has_parser = _PARSERS.search(read.text(program.source))
    return shell_word(program.name) + ("" if has_parser else " {output}")


def _model_names(programs: list[Program]) -> list[str]:
    """train_dqn is the model dqn, unless that leaves two the same."""
    short = [re.sub(r"(?i)^train(er)?[-_]|[-_]train(er)?$", "", p.name) for p in programs]
    is_distinct = all(short) and len({name.lower() for name in short}) == len(short)
    return short if is_distinct else [program.name for program in programs]


def _packages(root: Path, read: FileReader) -> dict[Path, dict[str, Any]]:
    top = read.toml(root / "Cargo.toml")
    patterns = _listed(at(top, "workspace", "members"))
    members = {root / name for each in patterns for name in glob.glob(str(each), root_dir=root)}
    members -= {root / str(name) for name in _listed(at(top, "workspace", "exclude"))}
    return {root: top} | {folder: read.toml(folder / "Cargo.toml") for folder in sorted(members)}


def _programs(folder: Path, manifest: dict[str, Any]) -> Iterator[Program]:
    """Yields the programs that the manifest declares, and those that Cargo finds by their path."""
    if not (package := at(manifest, "package", "name")):
        return
    for kind, home in (("example", folder / "examples"), ("bin", folder / "src/bin")):
        names = {file: file.stem for file in home.glob("*.rs")}
        names |= {file: file.parent.name for file in home.glob("*/main.rs")}
        if kind == "bin" and (folder / "src/main.rs").is_file():
            names[folder / "src/main.rs"] = str(package)
        if at(manifest, "package", f"auto{kind}s") is False:
            names = {}
        declared = [entry for entry in _listed(manifest.get(kind)) if at(entry, "name")]
        for entry in declared:
            names.pop(folder / str(entry.get("path")), None)
        found = {name: Program(kind, name, source=file) for file, name in names.items()}
        for entry in declared:
            features = (str(f) for f in _listed(entry.get("required-features")))
            qualified = tuple(f if "/" in f else f"{package}/{f}" for f in features)
            name = str(entry["name"])
            source = found[name].source if name in found else folder / str(entry.get("path"))
            found[name] = Program(kind, name, qualified, source)
        yield from (program for program in found.values() if program.name.isprintable())


def _target_directory(root: Path, read: FileReader) -> Path:
    """A member of a workspace builds into the workspace's."""
    if given := os.environ.get("CARGO_TARGET_DIR"):
        return root / given
    folders = (root, *root.parents)
    for folder in folders:
        if given := at(read.toml(folder / ".cargo/config.toml"), "build", "target-dir"):
            return folder / str(given)
    return next((f for f in folders if "workspace" in read.toml(f / "Cargo.toml")), root) / "target"


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
