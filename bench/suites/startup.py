"""How long the command takes to start, and the demo to run."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def _seconds(*arguments: str, **variables: str) -> float:
    start, command = time.perf_counter(), Path(sys.executable).with_name("scaleclust")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    subprocess.run([command, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def report() -> None:
    print("\nStart-up, in seconds")
    for argument, target in (("--help", 0.7), ("demo", 4)):
        _seconds(argument)
        median = statistics.median(_seconds(argument) for _ in range(3))
        print(f"  scaleclust {argument:<8} warm {median:6.2f}  (target {target})")
    with tempfile.TemporaryDirectory() as empty:
        cold = _seconds("demo", NUMBA_CACHE_DIR=empty, PYTHONPYCACHEPREFIX=empty)
    print(f"  scaleclust demo     cold {cold:6.2f}  (target 30; no JIT or bytecode cache)")
