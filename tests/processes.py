"""Real processes for tests, on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

SCALECLUST = (sys.executable, "-m", "scaleclust")
DASK = (sys.executable, "-m", "dask")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=120):
    """Return the condition's first true value. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise AssertionError(f"{condition} did not come true")


def is_listening(port, host="127.0.0.1"):
    socket.create_connection((host, port), 1).close()
    return True


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def running(*command, log=None, **options):
    with log.open("a") if log else open("/dev/null", "w") as file:  # noqa: PTH123
        process = psutil.Popen(
            list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, **options
        )
    try:
        yield process
    finally:
        kill_tree(process)


def scheduler_command(port):
    addresses = ("--host=127.0.0.1", f"--port={port}", "--dashboard-address=127.0.0.1:0")
    return (*DASK, "scheduler", *addresses, "--no-dashboard")


def worker_command(port):
    addresses = (f"tcp://127.0.0.1:{port}", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0")
    return (
        *DASK,
        "worker",
        *addresses,
        "--no-dashboard",
        "--no-nanny",
        "--nthreads=1",
        "--memory-limit=3GB",
    )
