"""The input as validated, fingerprinted blocks of rows."""

import json
import math
import uuid
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import xxhash
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, block_bounds, bounds_of, spans, stack
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.runtime.blocks import Blocks
from scaleclust.runtime.inputs import DaskSource, open_rows
from scaleclust.runtime.refs import Call, Deferred, Ref, Reused
from scaleclust.runtime.runtime import Runtime
from scaleclust.runtime.sinks import Gather, Keep
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import Restrictions
from scaleclust.storage.snapshots import changed_input
from scaleclust.storage.sources import Source, float_type

_BAND_BYTES = 128e6
_CHUNKS_PER_BAND = 2


@dataclass(frozen=True)
class Rows:
    """Finite rows in input order, in blocks that depend on the data's shape alone.

    A block is a C-ordered array or a canonical CSR matrix, of float32 or float64.
    """

    blocks: Blocks
    bounds: Array
    n_columns: int
    dtype: np.dtype[Any]
    is_sparse: bool
    values_per_row: float
    fingerprint: str
    in_memory: bool
    column_names: list[str] | None
    locations: tuple[Location, ...] = ()
    restrictions: Restrictions = ()
    original: Blocks | None = None
    """The blocks before any preprocessing."""

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def starts(self) -> Blocks:
        """Each block's first row number."""
        return Blocks(self.bounds[:-1].tolist())

    def split(self, values: Array) -> Blocks:
        """Cut an array with one entry per row to match the blocks."""
        return Blocks.split(values, self.bounds)

    def where(self, is_wanted: Array) -> "Rows":
        """Return some of the rows, at least one, where they lie."""
        counts = np.add.reduceat(is_wanted, self.bounds[:-1], dtype=np.int64)
        blocks = self.blocks.apply(getitem, self.split(is_wanted)).select(np.flatnonzero(counts))
        bounds = bounds_of(counts[counts > 0])
        return replace(self, blocks=blocks, bounds=bounds, fingerprint="", original=None)

    def with_columns(self, positions: list[int]) -> "Rows":
        """Return some of the columns, in this order."""
        described = json.dumps([self.fingerprint, positions]).encode()
        return replace(
            self,
            blocks=self.blocks.apply(_take_columns, np.array(positions)),
            n_columns=len(positions),
            values_per_row=self.values_per_row if self.is_sparse else len(positions),
            fingerprint=xxhash.xxh3_128_hexdigest(described),
            column_names=self.column_names and [self.column_names[at] for at in positions],
        )

    def take(self, runtime: Runtime, numbers: Array) -> Matrix:
        """Bring the rows with these numbers to the driver, in that order."""
        if (np.diff(numbers) < 0).any():
            rising, position = np.unique(numbers, return_inverse=True)
            return self.take(runtime, rising)[position]
        per_block = np.split(numbers, np.searchsorted(numbers, self.bounds[1:-1]))
        local = Blocks(part - start for part, start in zip(per_block, self.bounds, strict=False))
        (needed,) = np.nonzero([len(part) for part in per_block])
        if 2 * len(needed) > len(self.blocks):
            return stack(runtime.map(getitem, self.blocks, local))
        return stack(runtime.map(getitem, self.blocks.select(needed), local.select(needed)))


class _Scan(NamedTuple):
    digest: bytes
    n_bad: int
    first_bad: tuple[int, int, float] | None


def load_rows(runtime: Runtime, X: Any) -> Rows:
    """Check and hash any supported input in one pass, and hold it in memory if it fits."""
    source = open_rows(X)
    if source.sampled_rows:
        raise InputError(f"{source.name} was opened for a glance only. Open it again without.")
    n_rows, n_columns = source.shape
    bounds = block_bounds(n_rows, source.values_per_row)
    nbytes = n_rows * source.values_per_row * source.dtype.itemsize
    if source.in_memory:
        stored = Blocks.split(source.data, bounds)
        hold = runtime.scheduler.is_remote
    else:
        stored = _read_in_bands(runtime, source, bounds)
        # The stages that follow need room too, and reading again costs no more than scratch.
        hold = runtime.space.fits(2 * nbytes)
    with runtime.stage("read", n_rows):
        if hold:
            stored, scans = runtime.run(_hold_and_scan, stored, into=(Keep(nbytes), Gather()))
        else:
            scans = runtime.map(_scan, stored)
    if source.snapshot:
        source.snapshot.require_unchanged()
    _require_finite(source, scans, bounds)
    blocks = stored.apply(_as_floats)
    # Blocks that workers hold are read again too, if a worker is lost.
    is_read_again = runtime.scheduler.is_remote or not hold
    if is_read_again and (source.is_mapped or not source.in_memory):
        blocks = blocks.apply(_unchanged, Blocks(scan.digest for scan in scans), source.name)
    digest = xxhash.xxh3_128(json.dumps([int(n_rows), int(n_columns)]).encode())
    digest.update(b"".join(scan.digest for scan in scans))
    return Rows(
        blocks=blocks,
        bounds=bounds,
        n_columns=n_columns,
        dtype=float_type(source.dtype),
        is_sparse=source.stored_values is not None,
        values_per_row=source.values_per_row,
        fingerprint=digest.hexdigest(),
        in_memory=source.in_memory,
        column_names=source.column_names,
        locations=source.locations,
        restrictions=source.restrictions,
    )


def _read_in_bands(runtime: Runtime, source: Source, bounds: Array) -> Blocks:
    """Read runs of blocks at once where chunks are tall, so that few are decoded twice."""
    blocks, block_rows = spans(bounds), int(bounds[1])
    if block_rows % source.chunk_rows == 0 or block_rows >= _CHUNKS_PER_BAND * source.chunk_rows:
        return Blocks(_reader(source, block) for block in blocks)
    block_bytes = block_rows * source.values_per_row * source.dtype.itemsize
    room = max(_BAND_BYTES, runtime.space.budget / runtime.scheduler.n_threads / 4)
    aligned = source.chunk_rows % block_rows == 0
    wanted = math.ceil((1 if aligned else _CHUNKS_PER_BAND) * source.chunk_rows / block_rows)
    per_band = max(min(wanted, int(room / block_bytes)), 1)
    cuts = [*range(0, len(blocks), per_band), len(blocks)]
    family, refs = uuid.uuid4().hex, []
    for members in (blocks[span] for span in spans(cuts)):
        start = members[0].start
        band = Reused(family, start, _reader(source, slice(start, members[-1].stop)))
        refs += [Call(getitem, (band, slice(b.start - start, b.stop - start))) for b in members]
    return Blocks(refs, cuts)


def _reader(source: Source, rows: slice) -> Ref:
    if isinstance(source, DaskSource):
        return Deferred(source.data, rows)
    return Call(source.read, (rows,))


def _as_floats(block: Any) -> Matrix:
    dtype = float_type(block.dtype)
    if np.ma.isMaskedArray(block):
        block = block.astype(dtype).filled(np.nan)
    if not sparse.issparse(block):
        return np.ascontiguousarray(block, dtype)
    block = sparse.csr_array(block, dtype=dtype, copy=True)
    block.sum_duplicates()
    block.eliminate_zeros()
    return block


def _hold_and_scan(block: Matrix) -> tuple[Matrix, _Scan]:
    return block, _scan(block)


def _take_columns(block: Any, positions: Array) -> Matrix:
    return _as_floats(block[:, positions])


def _digest(block: Matrix) -> bytes:
    if isinstance(block, np.ndarray):
        parts = [block]
    else:
        parts = [block.data, block.indices.astype(np.int64), block.indptr.astype(np.int64)]
    return b"".join(xxhash.xxh3_128_digest(part.data) for part in parts)


def _unchanged(block: Matrix, first_digest: bytes, name: str) -> Matrix:
    if _digest(block) != first_digest:
        raise changed_input(name)
    return block


def _scan(stored: Matrix) -> _Scan:
    block = _as_floats(stored)
    advance(rows=block.shape[0])
    digest = _digest(block)
    values = block if isinstance(block, np.ndarray) else block.data
    if np.isfinite(values).all():
        return _Scan(digest, 0, None)
    bad = ~np.isfinite(values.ravel())
    first = int(bad.argmax())
    if isinstance(block, np.ndarray):
        row, column = divmod(first, block.shape[1])
    else:
        row, column = np.searchsorted(block.indptr, first, "right") - 1, block.indices[first]
    return _Scan(digest, int(bad.sum()), (int(row), int(column), float(values.flat[first])))


def _require_finite(source: Source, scans: list[_Scan], bounds: Array) -> None:
    for scan, start in zip(scans, bounds, strict=False):
        if scan.first_bad:
            row, column, value = scan.first_bad
            name = f" ({source.column_names[column]!r})" if source.column_names else ""
            raise InputError(
                f"{source.name} holds {sum(s.n_bad for s in scans):,} NaN or infinite value(s); "
                f"the first is {value} in row {start + row}, column {column}{name}. "
                "Drop or fill them."
            )
