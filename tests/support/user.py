"""Somebody with a project, who types commands."""

import contextlib
import json
import os
import subprocess
import tempfile
import textwrap
from pathlib import Path

from click.testing import CliRunner

from launcher.cli.app import cli
from tests.support.processes import BIN, kill_marked, until

MARK = "TEST_USER_HOME"
_READ_AT_START = ("HF_ENDPOINT", "PYTHON", "LD_", "LANG", "LC_", "TZ")
_NEED_A_PROCESS = {"ssh", "up"}  # they hand their process, or its terminal, to ssh


class User:
    def __init__(self, directory):
        self.home, self.project = directory / "home", directory / "project"
        self.scratch = directory / "scratch"  # jobs on this machine reach it as $SCRATCH
        for folder in (self.home, self.project, self.scratch):
            folder.mkdir(parents=True)
        self.launcher = BIN / "launcher"
        self.in_process = True  # whether `run` may spare itself the executable; `start` never does
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "SCRATCH": str(self.scratch),
            "AWS_EC2_METADATA_DISABLED": "true",
            # A test that has no stand-in must fail, not call the real service.
            "MAYFLY_RUNPOD_API": "http://127.0.0.1:9",
            "MAYFLY_VAST_API": "http://127.0.0.1:9",
            # A job's idle BLAS threads spin, which starves the other tests.
            "OMP_NUM_THREADS": "1",
            # Or else each launch on a stock image would download the agent's packages.
            "PIP_NO_INDEX": "1",
            MARK: str(self.home),
        }

    def reach_package_index(self):
        self.env.pop("PIP_NO_INDEX", None)
        self.env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}

    def write(self, path, content, mode=0o644):
        file = self.project / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        file.chmod(mode)
        return file

    def start(self, *args):
        return subprocess.Popen(
            [self.launcher, *map(str, args)],
            cwd=self.project,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def run(self, *args, code=0, typed=""):
        if self._needs_a_process(args, typed):
            process = self.start(*args)
            stdout, stderr = process.communicate(typed)
            exit_code = process.returncode
        else:
            done = self._invoke(args)
            exit_code, stdout, stderr = done.exit_code, done.stdout, done.stderr
        assert exit_code == code, f"{args} exited {exit_code}\n{stdout}\n{stderr}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def json(self, command, *args, code=0):
        return json.loads(self.run(command, "--json", *args, code=code).stdout)

    def spawn(self, command, *flags, code=0):
        (run,) = self.json("spawn", "--models", "A", *flags, "--", command, code=code)
        return run

    def status(self, run="A"):
        (found,) = json.loads(self.ask("status", "--json", run))
        return found

    def ask(self, *args, code=0):
        """The stdout of a command that only reads. It always runs in this process."""
        done = self._invoke(args)
        assert done.exit_code == code, done.output
        return done.stdout

    def outputs(self, run="A", *flags, code=0):
        target = Path(tempfile.mkdtemp(prefix="fetched-", dir=self.scratch.parent))
        self.ask("fetch", run, "-o", target, *flags, code=code)
        return files_of(target)

    def wait_for(self, name):
        """The text of a file that a job writes to $SCRATCH."""
        file = self.scratch / name
        return until(lambda: file.exists() and file.read_text().strip(), what=name)

    def close(self):
        kill_marked(MARK, str(self.home))

    def _needs_a_process(self, args, typed):
        return (
            typed
            or not self.in_process
            or self.launcher != BIN / "launcher"
            or _NEED_A_PROCESS.intersection(args[:1])
            or any(name.startswith(_READ_AT_START) for name in self.env)
        )

    def _invoke(self, args):
        env = dict.fromkeys(os.environ) | {name: str(value) for name, value in self.env.items()}
        with contextlib.chdir(self.project):
            return CliRunner().invoke(
                cli, list(map(str, args)), env=env, catch_exceptions=False, prog_name="launcher"
            )


def files_of(root):
    return {str(f.relative_to(root)): f.read_bytes() for f in root.rglob("*") if f.is_file()}
