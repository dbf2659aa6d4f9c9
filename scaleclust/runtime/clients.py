"""The current Dask client. One that a forked child inherits has no thread to serve it."""

import os
import sys
import weakref
from contextlib import suppress
from typing import Any

import dask.config

_inherited: weakref.WeakSet[Any] = weakref.WeakSet()


def current() -> Any | None:
    """Return the client that jobs are to run on, if there is one."""
    client = _default()
    if client is None or client.status == "closed" or is_inherited(client):
        return None
    return client


def is_inherited(client: Any) -> bool:
    return client is not None and client in _inherited


def _default() -> Any | None:
    # There can be no client before `distributed` is imported, which takes a while.
    if default_client := getattr(sys.modules.get("distributed"), "default_client", None):
        with suppress(ValueError):
            return default_client()
    return None


def _disown() -> None:
    if (client := _default()) is None:
        return
    _inherited.add(client)
    # The client made itself Dask's scheduler, which lazy outputs would wait for in vain.
    if dask.config.get("scheduler", None) in (None, "dask.distributed", "distributed", client):
        dask.config.set(scheduler="threads")


os.register_at_fork(after_in_child=_disown)
