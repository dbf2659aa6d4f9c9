"""Telling the working folders of live jobs from those that killed jobs left behind."""

import json
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from scaleclust.core.errors import ResourceError
from scaleclust.storage.location import Location, explained

OWNER = ".owner"
SILENT_SECONDS = 900.0
"""A job on another machine counts as dead once it has not renewed its mark for this long."""
_RENEWAL_SECONDS = 30.0


class Tenancy:
    """Marks a folder as this process's, until `end`."""

    def __init__(self, folder: Location) -> None:
        self._mark = folder / OWNER
        self._ended = threading.Event()
        # Re-entrant, since a finaliser may end the tenancy on the renewing thread.
        self._lock = threading.RLock()
        self._renew()
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    def end(self) -> None:
        with self._lock, suppress(ResourceError), explained("unmark", ResourceError):
            self._ended.set()
            self._mark.delete()

    def _keep_renewing(self) -> None:
        while not self._ended.wait(_RENEWAL_SECONDS):
            with self._lock, suppress(ResourceError), explained("renew", ResourceError):
                if not self._ended.is_set():
                    self._renew()

    def _renew(self) -> None:
        process = psutil.Process()
        mark = {"machine": _machine(), "pid": process.pid, "age": _started(process)}
        self._mark.write(json.dumps(mark | {"seen": time.time()}).encode())


def remove_abandoned(parent: Location, prefix: str) -> None:
    """Remove the folders named `prefix`... whose jobs are dead. Others' files may refuse."""
    with suppress(ResourceError), explained("tidy", ResourceError):
        for name in parent.children():
            with suppress(OSError, ValueError, KeyError):
                if name.startswith(prefix) and _is_dead((parent / name / OWNER).read()):
                    (parent / name).remove()


def _is_dead(content: bytes | None) -> bool:
    if content is None:
        return False
    mark = json.loads(content)
    if mark["machine"] != _machine():
        return time.time() - mark["seen"] > SILENT_SECONDS
    try:
        process = psutil.Process(mark["pid"])
        return process.status() == psutil.STATUS_ZOMBIE or abs(_started(process) - mark["age"]) > 2
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _started(process: psutil.Process) -> float:
    """Return the seconds from boot to a process's start, which setting the clock leaves alone."""
    return process.create_time() - psutil.boot_time()


def _machine() -> str:
    """Name the space in which process ids mean the same: containers each have their own."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}"
