"""Arrays that are too large for the driver, and how they reach the user."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.runtime.blocks import Blocks
from scaleclust.runtime.runtime import Runtime


@dataclass(frozen=True)
class BlockArray:
    """An array cut along its first axis at `bounds`."""

    blocks: Blocks
    bounds: Array
    dtype: Any
    row_shape: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.bounds[-1]), *self.row_shape)

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def gather(self, runtime: Runtime) -> Array:
        return stack(runtime.map(np.asarray, self.blocks))

    def settled(self, runtime: Runtime) -> "BlockArray":
        return replace(self, blocks=runtime.settle(self.blocks, self.nbytes))


def gathered(array: Array | BlockArray) -> Array:
    """Bring an array to this process, with no runtime."""
    return array if isinstance(array, np.ndarray) else stack(array.blocks)


def values_at(array: Array | BlockArray, numbers: Array) -> Array:
    """Return the entries with these rising numbers, holding one block at a time."""
    if isinstance(array, np.ndarray):
        return array[numbers]
    groups = np.split(numbers, np.searchsorted(numbers, array.bounds[1:-1]))
    return stack(
        block[group - start]
        for block, group, start in zip(array.blocks, groups, array.bounds, strict=False)
    )


def lazy(array: Array | BlockArray) -> Any:
    """Return a Dask array, which keeps alive whatever memory or scratch space it reads."""
    # Importing dask.array takes a while, and in-memory input never needs it.
    from scaleclust.runtime import lazy_arrays

    if isinstance(array, np.ndarray):
        return lazy_arrays.of_values(array)
    return lazy_arrays.of_blocks(array.blocks, array.bounds, array.dtype, array.row_shape)


def deliver(runtime: Runtime, array: Array | BlockArray, *, in_memory: bool) -> Any:
    """Return a NumPy array for in-memory input, and a lazy Dask array for any other."""
    if isinstance(array, np.ndarray):
        return array if in_memory else lazy(array)
    return array.gather(runtime) if in_memory else lazy(array.settled(runtime))
