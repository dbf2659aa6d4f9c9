"""Fitted preprocessing: what it does to rows, and its stored form."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, block_bounds, stack
from scaleclust.core.events import advance
from scaleclust.runtime import Rows, Runtime
from scaleclust.storage import scratch

_ARRAYS = ("centre", "scale", "axes")
_none = partial(np.empty, 0)


@dataclass(frozen=True)
class Transform:
    """x -> ((x / |x|) - centre) * scale @ axes. An empty array is a step left out."""

    steps: list[dict[str, Any]] = field(default_factory=list)
    centre: Array = field(default_factory=_none)
    scale: Array = field(default_factory=_none)
    axes: Array = field(default_factory=_none)

    @property
    def normalizes(self) -> bool:
        return {"step": "normalize"} in self.steps

    def __call__(self, block: Any) -> Matrix:
        rows, dtype = unit_rows(block)[0] if self.normalizes else block, block.dtype
        if len(self.axes):
            weights = self.axes * self.scale[:, None] if len(self.scale) else self.axes
            return centred_product(rows, self.centre, weights)
        if len(self.centre):
            rows = (rows.toarray() if sparse.issparse(rows) else rows) - self.centre.astype(dtype)
        return scaled_columns(rows, self.scale)

    def fingerprint(self, of_input: Any) -> str:
        """The fitted arrays are left out: they follow from the rest, but for rounding."""
        steps = [(step["step"], step.get("components")) for step in self.steps]
        return scratch.digest([of_input, steps]).hex() if steps else of_input

    def applied(self, runtime: Runtime, rows: Rows) -> Rows:
        """Return the rows as the engine is to see them. Projected rows are computed only once."""
        if not self.steps:
            return rows
        rows = replace(rows, fingerprint=self.fingerprint(rows.fingerprint), original=rows.blocks)
        if not len(self.axes):
            if rows.is_sparse and len(self.centre):
                rows = replace(rows, is_sparse=False, values_per_row=rows.n_columns)
            return replace(rows, blocks=rows.blocks.apply(self))
        width = self.axes.shape[1]
        nbytes = rows.n_rows * width * rows.dtype.itemsize
        with runtime.stage("preprocess", rows.n_rows):
            blocks = runtime.keep(_counted, rows.blocks, self, nbytes=nbytes)
        cuts = np.unique(np.searchsorted(rows.bounds, block_bounds(rows.n_rows, width)))
        if len(cuts) < len(rows.bounds):
            blocks = blocks.joined(cuts.tolist()).apply(stack)
        shape = {"n_columns": width, "values_per_row": width, "is_sparse": False}
        return replace(rows, blocks=blocks, bounds=rows.bounds[cuts], column_names=None, **shape)

    def arrays(self) -> dict[str, Array]:
        named = {f"preprocessing_{name}": getattr(self, name) for name in _ARRAYS}
        return {name: array for name, array in named.items() if len(array)}

    @classmethod
    def restore(cls, steps: list[dict[str, Any]], arrays: dict[str, Any]) -> "Transform":
        return cls(steps, *(arrays.get(f"preprocessing_{name}", _none()) for name in _ARRAYS))


def unit_rows(block: Any) -> tuple[Any, Array]:
    """Return the rows at length 1, and their lengths. An all-zero row stays as it is."""
    if sparse.issparse(block):
        norms = np.sqrt(block.astype(np.float64).power(2).sum(axis=1))
        block = block.copy()
        block.data /= np.repeat(np.where(norms > 0, norms, 1), np.diff(block.indptr))
        return block, norms
    norms = np.sqrt(np.einsum("ij,ij->i", block, block, dtype=np.float64))
    return block / np.where(norms > 0, norms, 1).astype(block.dtype)[:, None], norms


def scaled_columns(rows: Any, scale: Array) -> Any:
    if not len(scale):
        return rows
    if not sparse.issparse(rows):
        return rows * scale.astype(rows.dtype)
    values = rows.data * scale[rows.indices].astype(rows.dtype)
    return sparse.csr_array((values, rows.indices, rows.indptr), shape=rows.shape)


def centred_product(rows: Any, centre: Array, weights: Array) -> Array:
    """Return (rows - centre) @ weights, with no dense copy of sparse rows."""
    if sparse.issparse(rows):
        return (rows @ weights - centre @ weights).astype(rows.dtype)
    return (rows - centre.astype(rows.dtype)) @ weights.astype(rows.dtype)


def _counted(block: Matrix, transform: Transform) -> Matrix:
    advance(rows=block.shape[0])
    return transform(block)
