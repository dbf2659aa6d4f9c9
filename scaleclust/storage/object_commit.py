"""Putting a staged result in an output's place on an object store, which has no rename.

A job takes the output's claim, points it to its staging, and copies, with the root `zarr.json`
last. Whoever takes over the claim of a dead job finishes that copy. Two rules keep a whole result
in being: the output is touched only for a staging that was just seen to be whole, and a staging is
removed only when no claim points to it.
"""

import itertools
import json
import math
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import obstore

from scaleclust.core.errors import OutputError
from scaleclust.storage import claims
from scaleclust.storage.claims import Claim, ClaimLostError
from scaleclust.storage.location import Location
from scaleclust.storage.tenancy import Tenancy, remove_abandoned

ROOT = "zarr.json"
STAGING = ".staging-"
_CONCURRENT_REQUESTS = 16


def restore(output: Location) -> None:
    """Wait for a live claim to end; finish the copy of one whose holder has died."""
    while claims.is_claimed(output):
        with suppress(ClaimLostError), _claimed(output):
            return


@contextmanager
def staged(
    output: Location, attempt: str, require_replaceable: Callable[[], None]
) -> Generator[Location]:
    """Yield a staging place, and make what the block writes there the output."""
    commit = _Commit(output, attempt, require_replaceable)
    tenancy = Tenancy(commit.staging)
    try:
        yield commit.staging
        commit.run()
    finally:
        try:
            if not commit.may_need_staging:
                commit.staging.remove()
        finally:
            tenancy.end()


class _Commit:
    def __init__(
        self, output: Location, attempt: str, require_replaceable: Callable[[], None]
    ) -> None:
        self.staging = _staging(output, attempt)
        self.may_need_staging = False
        """Whether a claim may point to the staging, which may then be the only whole result."""
        self._output = output
        self._attempt = attempt
        self._require_replaceable = require_replaceable

    def run(self) -> None:
        root = (self.staging / ROOT).read()
        while True:
            with suppress(ClaimLostError), _claimed(self._output) as claim:
                self._replace(claim, root)
                return

    def _replace(self, claim: Claim, root: bytes | None) -> None:
        present = (self._output / ROOT).read()
        is_half_copied = self.may_need_staging and present is None
        if not is_half_copied:
            self.may_need_staging = False
            if root is not None and present == root:
                return  # the job that took over our claim has finished our copy
            self._require_replaceable()
        self.may_need_staging = True
        claim.point_to(self._attempt)
        was_whole = _finish(self._output, claim)
        self.may_need_staging = False
        if not was_whole:
            raise OutputError(
                f"Part of the staged result {self.staging} was removed before it could be copied. "
                "Run the job again."
            )


@contextmanager
def _claimed(output: Location) -> Generator[Claim]:
    """Hold the claim, having dealt with all that dead jobs have left."""
    claim = claims.acquire(output)
    with claim.kept():
        _finish(output, claim)
        yield claim


def _staging(output: Location, attempt: str) -> Location:
    return output.beside(STAGING + attempt)


def _finish(output: Location, claim: Claim) -> bool:
    """Copy the staging that the claim points to, if it is whole, and return whether it was."""
    if claim.attempt is None:
        return False
    staging = _staging(output, claim.attempt)
    with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
        names = _whole_result(staging, pool)
        if names is not None:
            _copy(staging, names, output, claim, pool)
    claim.point_to(None)
    staging.remove()
    # Only the claim's holder knows that it points to none of these.
    remove_abandoned(output.parent, output.name + STAGING)
    return names is not None


def _whole_result(staging: Location, pool: ThreadPoolExecutor) -> set[str] | None:
    """Return the names of the objects of a result's arrays, or None if any of it is missing."""
    try:
        arrays = json.loads((staging / ROOT).read() or "")["attributes"]["arrays"]
        names = set().union(*pool.map(partial(_objects_of, staging), arrays))
    except (ValueError, KeyError, TypeError):
        return None
    return names if names <= set(staging.names()) else None


def _objects_of(staging: Location, array: str) -> set[str]:
    """Return the names that an array's metadata and chunks have. A result omits no chunk."""
    metadata = json.loads((staging / array / ROOT).read() or "")
    chunk_shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    axes = zip(metadata["shape"], chunk_shape, strict=True)
    grid = itertools.product(*(range(math.ceil(size / step)) for size, step in axes))
    chunks = {"/".join([array, "c", *map(str, position)]) for position in grid}
    return chunks | {f"{array}/{ROOT}"}


def _copy(
    staging: Location, names: set[str], output: Location, claim: Claim, pool: ThreadPoolExecutor
) -> None:
    old_root = (output / ROOT).read_version()
    if old_root is not None and old_root.content == (staging / ROOT).read():
        return
    stale = set(output.names()) - names - {ROOT}
    # If the claim is still ours, no other job has written what was just seen.
    claim.renew()
    if old_root is not None:
        (output / ROOT).delete_version(old_root.e_tag)
    obstore.delete(output.objects, [(output / name).path for name in stale])
    copy = partial(_copy_object, staging, output)
    try:
        list(pool.map(copy, names))
        claim.renew()
        copy(ROOT)
    except FileNotFoundError:
        # Most likely, a job that took over the claim has finished and removed the staging.
        claim.renew()
        raise


def _copy_object(staging: Location, output: Location, name: str) -> None:
    obstore.copy(output.objects, (staging / name).path, (output / name).path)
