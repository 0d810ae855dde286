"""Faults in a run's files that would otherwise show only on a rented GPU."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from agent.core.transfer.scan import Source
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.base.text import size
from launcher.launch.plan import PlannedRun
from launcher.providers.registry import LOCAL_PROVIDERS

_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_ELF_X86_64 = 62
_ELF_MACHINES = {3: "32-bit x86", 40: "32-bit ARM", 183: "ARM64", 243: "RISC-V", 21: "POWER"}
_SHELL_SCRIPT = (".sh", ".bash")
_HEAD_BYTES = 4096
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(.*\n)*oid sha256:")
_LFS_POINTER_BYTES = range(60, 400)


def check_programs(
    binaries: Sequence[Source], code: Sequence[Source], run: PlannedRun, reporter: Reporter
) -> None:
    """Refuse a binary for another platform, and a script that is run and has Windows line ends."""
    for binary in binaries:
        head = _head(binary)
        if run.provider != "local" and (platform := foreign_platform(head)):
            raise ConfigError(
                f"{binary.local} is built for {platform}, and pods run Linux on x86-64. Build it "
                "for that, as with `cargo build --target x86_64-unknown-linux-gnu`."
            )
        if _has_crlf(head, binary):
            raise _crlf_error(binary)

    lines = [run.command, run.settings.setup or ""]
    text = "\n".join(line if isinstance(line, str) else " ".join(line) for line in lines)
    if "\r" in text:
        raise ConfigError("The command holds a carriage return. Remove it.")
    for source in (source for source in code if source.entry.kind == "file"):
        path = source.entry.path
        is_shell = path.endswith(_SHELL_SCRIPT)
        # `python train.py` reads CRLF well enough; `./train.py` and `sh train.sh` do not.
        start = r"(?<![\w.-])" if is_shell else r"(?:^|[;&|(]|\b(?:ba)?sh )\s*"
        is_run = posixpath.basename(path) in text and re.search(
            rf"(?m){start}(?:\./)?{re.escape(path)}(?![\w.-])", text
        )
        if (is_run or is_shell) and _has_crlf(_head(source), source):
            if is_run:
                raise _crlf_error(source)
            reporter.warn(f"{path} has Windows line ends (CRLF), and will fail if the job runs it.")


def check_lfs_pointers(
    code: Sequence[Source], inputs: Sequence[Source], commands: str, reporter: Reporter
) -> None:
    """A clone often has pointers that nothing needs, so only one that is used is refused."""
    pointers = [s for s in (*code, *inputs) if _is_lfs_pointer(s)]
    if not pointers:
        return
    scripts = (s for s in code if s.entry.kind == "file" and s.entry.path in commands)
    texts = [Path(s.local).read_text(errors="replace") for s in scripts if s.entry.size < 10**6]
    text = "\n".join([commands, *texts])
    words, listed_inputs = set(re.findall(r"[\w.+-]+", text)), {source.local for source in inputs}
    used = [s for s in pointers if s.local in listed_inputs or Path(s.local).name in words]
    names = [os.path.relpath(source.local) for source in used or pointers]
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    what = f"{listed}: only a Git LFS pointer is here, not the file itself. Run `git lfs pull`"
    if used:
        raise ConfigError(f"{what}; or, if the job does not need it, name it in `exclude`.")
    reporter.warn(f"{what} if the job needs it.")


def _is_lfs_pointer(source: Source) -> bool:
    is_small = source.entry.kind == "file" and source.entry.size in _LFS_POINTER_BYTES
    return is_small and bool(_LFS_POINTER.match(_head(source)))


def check_disk(total_bytes: int, run: PlannedRun) -> None:
    pod = run.settings.pod
    flag, gigabytes = (
        ("--volume-size", pod.volume_size) if pod.volume_size else ("--disk", pod.disk)
    )
    flag += " and --cpus" * bool(pod.cpus)
    if run.provider not in LOCAL_PROVIDERS and total_bytes >= gigabytes * 10**9:
        raise ConfigError(
            f"The code and inputs of {run.model} take {size(total_bytes)}, and its disk has "
            f"{gigabytes} GB. Raise {flag}, with room for outputs and checkpoints too."
        )


def foreign_platform(head: bytes) -> str | None:
    if head.startswith(_MACH_O):
        return "macOS"
    if head.startswith(b"MZ"):
        return "Windows"
    if head.startswith(b"\x7fELF") and len(head) >= 20:
        machine = int.from_bytes(head[18:20], "big" if head[5] == 2 else "little")
        if machine not in (0, _ELF_X86_64):
            return _ELF_MACHINES.get(machine, "another processor")
        return "FreeBSD" if head[7] == 9 else None
    return None


def _head(source: Source) -> bytes:
    with open(source.local, "rb") as file:
        return file.read(_HEAD_BYTES)


def _has_crlf(head: bytes, source: Source) -> bool:
    if source.entry.path.endswith(_SHELL_SCRIPT):
        return b"\r\n" in head
    first_line = head.removeprefix(b"\xef\xbb\xbf").partition(b"\n")[0]
    return first_line.startswith(b"#!") and first_line.endswith(b"\r")


def _crlf_error(source: Source) -> ConfigError:
    return ConfigError(
        f"{source.local} has Windows line ends (CRLF), which Linux cannot run. "
        "Save it with LF, or convert it with dos2unix."
    )
