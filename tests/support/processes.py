import contextlib
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent


def until(condition, seconds=120, what=None):
    """The first true value of a condition."""
    deadline = time.monotonic() + seconds
    while True:
        cpu_before_s = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        # A costly condition is asked less often, or it would starve what it waits for.
        time.sleep(min(0.05 + 5 * (time.thread_time() - cpu_before_s), 0.5))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def with_variable(name, value):
    """The processes that a test started with this mark, and their descendants."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process not in found and process.environ().get(name) == value:
                found.update([process, *process.children(recursive=True)])
    return found


def kill_marked(name, value):
    while processes := {p for p in with_variable(name, value) if is_alive(p.pid)}:
        # All are frozen first, so that none sees another die and reacts, as when a host goes.
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    act(process)
        time.sleep(0.01)


@contextlib.contextmanager
def running(argv, log, **options):
    with open(log, "wb") as output:
        process = subprocess.Popen(argv, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length") or 0))

    def answer(self, status, data=b"", headers=()):
        self.send_response(status)
        headers = {"Content-Length": len(data), **dict(headers)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def hang_up(self):
        self.close_connection = True


class LoopbackServer(ThreadingHTTPServer):
    """Calls `handle(request)` for every request."""

    request_queue_size = 256

    def __init__(self, handle):
        methods = {f"do_{m}": lambda request: handle(request) for m in _METHODS}
        super().__init__(("127.0.0.1", 0), type("Handler", (QuietHandler,), methods))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # killed clients are routine
            super().handle_error(request, client_address)

    def close(self):
        self.shutdown()
        self.server_close()


_METHODS = ("GET", "HEAD", "PUT", "POST", "PATCH", "DELETE")
