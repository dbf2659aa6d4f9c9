"""The right to change an output on an object store: a lease on one object beside it.

Any request may be carried out though its answer is lost, and then be repeated. So every change of
a claim is conditional, and a refused one is followed by a look at whose claim it is.
"""

import re
import threading
import time
import uuid
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from scaleclust.storage.location import Location

EXPIRES_SECONDS = 15.0
"""A claim that is not renewed for this long may be taken over."""
SUFFIX = ".scaleclust-claim"
_RENEWALS_PER_EXPIRY = 4
_LOOKS_PER_EXPIRY = 50
_ATTEMPT = re.compile(rb"([0-9a-f]{32}) ")


class ClaimLostError(Exception):
    """Another job holds the claim."""


class Claim:
    """Its object holds the attempt that it points to or a dash, its holder, and a nonce."""

    def __init__(self, location: Location, attempt: str | None, e_tag: str | None) -> None:
        self.attempt = attempt
        """The attempt whose staged result is being copied to the output, if any."""
        self._location = location
        self._e_tag = e_tag
        self._holder = uuid.uuid4().hex.encode()
        self._lock = threading.RLock()
        self._ended = threading.Event()

    def point_to(self, attempt: str | None) -> None:
        with self._lock:
            self.attempt = attempt
            self.renew()

    def renew(self) -> None:
        """Show others that the holder is alive, and make sure that it still is the holder."""
        with self._lock:
            while not self._write():
                pass

    def _write(self) -> bool:
        """Return False if an earlier write of ours, whose answer was lost, was in the way."""
        # The nonce gives a fresh ETag.
        words = [(self.attempt or "-").encode(), self._holder, uuid.uuid4().hex.encode()]
        content = b" ".join(words)
        mode: Any = {"e_tag": self._e_tag} if self._e_tag else "create"
        try:
            stored = obstore.put(self._location.objects, self._location.path, content, mode=mode)
        except (AlreadyExistsError, PreconditionError):
            found = self._location.read_version()
            if found is None or self._holder not in found.content:
                raise ClaimLostError from None
            if found.e_tag == self._e_tag:
                raise  # nothing was in the way, so the store will refuse again
            self._e_tag = found.e_tag
            return found.content == content
        self._e_tag = stored["e_tag"]
        return True

    @contextmanager
    def kept(self) -> Generator[None]:
        """Renew the claim through slow requests, and afterwards give it up if no copy is due."""
        renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            self._ended.set()
            renewing.join()
            if self.attempt is None and self._e_tag:
                # A claim that stays only makes the next job wait for it to expire.
                with suppress(ClaimLostError, OSError, BaseError):
                    self.renew()
                    self._location.delete_version(self._e_tag)

    def _keep_renewing(self) -> None:
        with suppress(ClaimLostError):
            while not self._ended.wait(EXPIRES_SECONDS / _RENEWALS_PER_EXPIRY):
                with suppress(OSError, BaseError):
                    self.renew()


def is_claimed(output: Location) -> bool:
    return output.beside(SUFFIX).is_file()


def acquire(output: Location) -> Claim:
    """Wait until the claim is free or has expired. One that is taken over keeps its attempt."""
    location = output.beside(SUFFIX)
    seen = None
    deadline = 0.0
    while True:
        found = location.read_version()
        if found is None:
            claim = Claim(location, None, None)
        elif found != seen:
            seen = found
            deadline = time.monotonic() + EXPIRES_SECONDS
            continue
        elif time.monotonic() < deadline:
            time.sleep(EXPIRES_SECONDS / _LOOKS_PER_EXPIRY)
            continue
        else:
            named = _ATTEMPT.match(found.content)
            claim = Claim(location, named[1].decode() if named else None, found.e_tag)
        with suppress(ClaimLostError):
            claim.renew()
            return claim
