"""Clients of S3. Every request goes through one of these."""

import os
from functools import lru_cache
from typing import Any

from obstore.store import S3Store
from zarr.storage import ObjectStore

from scaleclust.core.errors import ResourceError

# obstore reads these from AWS_* variables only if it is given no client option at all.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "http1_only",
    "http2_only",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "timeout",
    "user_agent",
)
_first_user: int | None = None


def shared_client(bucket: str) -> S3Store:
    """Share connections for as long as the AWS settings, which obstore reads itself, hold."""
    _require_runtime()
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _cached_client(bucket, settings)


@lru_cache(maxsize=16)
def _cached_client(bucket: str, _settings: frozenset[tuple[str, str]]) -> S3Store:
    return S3Store(bucket)


def conditional_client(bucket: str, e_tag: str) -> S3Store:
    """Return a client that sends each request once, and only for an object with this ETag.

    obstore's `delete` takes no condition of its own.
    """
    _require_runtime()
    options: Any = {"default_headers": {"If-Match": e_tag}}
    for name in _CLIENT_OPTIONS:
        if value := os.environ.get(f"AWS_{name.upper()}"):
            options[name] = value
    return S3Store(
        bucket, disable_bulk_delete=True, client_options=options, retry_config={"max_retries": 0}
    )


class ZarrStore(ObjectStore):
    """Checks at each request, since an open array may be inherited by a forked child."""

    @property
    def store(self) -> S3Store:
        _require_runtime()
        return vars(self)["store"]

    @store.setter
    def store(self, store: S3Store) -> None:
        vars(self)["store"] = store


def _require_runtime() -> None:
    """obstore starts its threads once. A forked child lacks them, and would wait for ever."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise ResourceError(
            "S3 cannot be reached from a process that was forked after its parent had used S3. "
            'Start it with multiprocessing.get_context("spawn") or "forkserver".'
        )
