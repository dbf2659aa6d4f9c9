"""The one JIT decorator: cached, GIL released, compiled on first use.

Kernels are never `parallel`: Dask supplies the threads, and two threads inside a parallel kernel
abort the process on numba's workqueue layer. Tasks are plain functions that call kernels, because
a pickled kernel misses the cache on the worker.
"""

import atexit
import hashlib
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

from scaleclust.core.errors import ResourceError
from scaleclust.core.forks import fork_safe_lock, in_this_process

Function = TypeVar("Function", bound=Callable[..., Any])

_config: Any = numba.config
_DEFAULT_PRIORITY = ["tbb", "omp", "workqueue"]
_has_inherited_openmp = False


def kernel(function: Function) -> Function:
    """Compile a function of arrays and numbers, with exact floating-point rules."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """Compile a function whose sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def inline_kernel(function: Function) -> Function:
    """Compile a small helper into each kernel that calls it."""
    return _compile(function, inline="always")


def start_parallel_layer() -> None:
    """Prepare for another library's parallel kernels, on threads that a forked child can restart.

    numba has one threading layer in a process, and a user's own choice of it stands.
    """
    if _has_inherited_openmp:
        raise ResourceError(
            "The neighbour search cannot run in a process that was forked after its parent had "
            "started numba on GNU OpenMP. Set NUMBA_THREADING_LAYER=forksafe, or start the process "
            'with multiprocessing.get_context("spawn") or "forkserver".'
        )
    chosen = _config.THREADING_LAYER
    if chosen == "default" and _config.THREADING_LAYER_PRIORITY == _DEFAULT_PRIORITY:
        _config.THREADING_LAYER = "forksafe"
        try:
            numba.get_num_threads()  # starts the layer, unless one runs already
        finally:
            _config.THREADING_LAYER = chosen


def _note_inherited_layer() -> None:
    """numba ends a forked child that enters a parallel kernel on GNU OpenMP, which is Linux's."""
    global _has_inherited_openmp
    with suppress(ValueError):  # no layer has started
        _has_inherited_openmp = sys.platform == "linux" and numba.threading_layer() == "omp"


class _ForkGuard(event.Listener):
    """Keeps a fork from falling while another thread holds the compiler's lock."""

    _lock = fork_safe_lock()

    def on_start(self, event: event.Event) -> None:
        self._lock.acquire()

    def on_end(self, event: event.Event) -> None:
        with suppress(RuntimeError):  # that thread began before this module was imported
            self._lock.release()


os.register_at_fork(after_in_child=_note_inherited_layer)
event.register("numba:compiler_lock", _ForkGuard())


def _compile(function: Function, **options: Any) -> Function:
    # numba picks the cache folder while it decorates, so the change can be undone at once.
    folder = _cache_root() / _source_digest(Path(inspect.getfile(function)).parent)
    previous, _config.CACHE_DIR = _config.CACHE_DIR, str(folder)
    try:
        compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    finally:
        _config.CACHE_DIR = previous
    return cast("Function", compiled)


@cache
def _cache_root() -> Path:
    root = Path(_config.CACHE_DIR or platformdirs.user_cache_dir()) / "scaleclust"
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    if os.access(root, os.W_OK):
        return root
    # With no home folder pynndescent's import fails too, unless numba is given a cache.
    _config.CACHE_DIR = tempfile.mkdtemp(prefix="scaleclust-jit-")
    atexit.register(in_this_process(shutil.rmtree), _config.CACHE_DIR, ignore_errors=True)
    return Path(_config.CACHE_DIR)


@cache
def _source_digest(package: Path) -> str:
    """Hash what a package's kernels may call, since numba misses edits to a callee's file."""
    shared = Path(__file__).parent.glob("*.py")
    sources = sorted({*shared, *package.glob("*kernels.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
