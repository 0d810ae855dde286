"""Starts `launcher` by forking a process that has done its imports, which are most of its CPU time.

The command is still a process of its own, with its own environment, directory, pipes and exit.
"""

import contextlib
import gc
import importlib
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

DIRECTORY = "PYTEST_FORK_SERVERS"
# Two take turns, so that successive commands differ in their hash seed, as real ones do.
NAMES = ("even", "odd")
READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")
IMPORTED_WHEN_USED = (
    *(
        "agent.core.store.web",
        "agent.core.store.s3",
        "elftools.elf.elffile",
        "launcher.providers.local",
    ),
    *("launcher.providers.runpod.provider", "rich.progress"),
)

_turns = itertools.cycle(NAMES)


@contextlib.contextmanager
def fork_servers():
    """For this process and those that it starts."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as servers:
        for name in NAMES:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{directory}/{name}")
                listener.listen()
                server = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(listener.fileno())],
                    env={"HOME": directory},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()],
                )
            servers.enter_context(server)
        os.environ[DIRECTORY] = directory
        yield


def can_fork(env):
    return DIRECTORY in os.environ and not any(name.startswith(READ_AT_START) for name in env)


def run_forked(argv, cwd, env, typed):
    (its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr) = (os.pipe() for _ in range(3))
    with socket.socket(socket.AF_UNIX) as server, server.makefile() as replies:
        server.connect(f"{os.environ[DIRECTORY]}/{next(_turns)}")
        socket.send_fds(server, [b"\n"], [its_stdin, its_stdout, its_stderr])
        os.write(stdin, typed.encode())
        for descriptor in (its_stdin, its_stdout, its_stderr, stdin):
            os.close(descriptor)
        server.sendall(json.dumps([argv, cwd, env], default=os.fspath).encode() + b"\n")
        pid, readers = int(replies.readline()), ThreadPoolExecutor(2)
        try:
            printed = list(readers.map(_read_to_end, (stdout, stderr)))
            return subprocess.CompletedProcess(argv, int(replies.readline()), *printed)
        except BaseException:  # such as a test's timeout
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        finally:
            readers.shutdown(wait=False)


def _read_to_end(descriptor):
    with open(descriptor, errors="replace") as pipe:
        return pipe.read()


def _preload():
    from launcher.cli.app import COMMANDS

    commands = [f"launcher.cli.commands.{name.replace('-', '_')}" for name in COMMANDS]
    for name in (*commands, *IMPORTED_WHEN_USED):
        importlib.import_module(name)
    gc.freeze()


def _serve(listener):
    """Returns only in a command's process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                return _fork_command(client)
    os._exit(0)


def _fork_command(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pipes = socket.recv_fds(client, 1, 3)[1]
    with client.makefile() as requests:
        argv, cwd, env = json.loads(requests.readline())
    if pid := os.fork():
        for pipe in pipes:
            os.close(pipe)
        with contextlib.suppress(ConnectionError):
            client.sendall(b"%d\n" % pid)
            client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    for standard, pipe in enumerate(pipes):
        os.dup2(pipe, standard)
        os.close(pipe)
    os.setsid()  # for a fair share of the CPU, as in conftest.py
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    del os.environ["HOME"]
    os.environ.update(env)
    sys.argv = argv


if __name__ == "__main__":
    from launcher.cli.app import main

    _preload()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    main()
