"""Worker processes for a benchmark."""

import atexit
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from typing import Any

from bench.data import CACHE
from scaleclust.runtime.connect import local_cluster
from scaleclust.runtime.settings import parse_memory

_cleanup = ExitStack()


@cache
def workers(count: int = 2, memory: str = "2GB") -> Any:
    """Start single-thread workers that last until the process ends, and return their client."""
    client = _cleanup.enter_context(local_cluster(count, parse_memory(memory)))
    atexit.register(_cleanup.close)
    return client


def temporary_folder() -> str:
    folder = tempfile.mkdtemp(dir=CACHE)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
