"""Moving the distinct rows into shards, in cell order. A row's place there is its node number."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, bounds_of, generator, stack, stack_rows
from scaleclust.core.events import advance
from scaleclust.neighbors.cells import sort_into_cells
from scaleclust.neighbors.kernels import Cells
from scaleclust.neighbors.metrics import Space
from scaleclust.neighbors.regions import Regions, Sketch
from scaleclust.runtime import Blocks, Gather, Keep, Mail, Rows, Runtime


class Shards(NamedTuple):
    cells: Blocks
    """One `Cells` for each shard."""
    bounds: Array
    regions: Regions
    row_of_node: Array
    cell_centres: list[Array]
    cell_sizes: list[Array]
    bytes_per_row: float

    @property
    def numbers(self) -> Blocks:
        return Blocks(range(len(self.cells)))

    @property
    def first_nodes(self) -> Blocks:
        return Blocks(self.bounds[:-1].tolist())


def make_shards(
    runtime: Runtime, rows: Rows, is_first: Array, space: Space, regions: Regions, seed: int
) -> Shards:
    bytes_per_row = 4 * rows.values_per_row + 4
    nbytes = int(is_first.sum()) * bytes_per_row
    with runtime.stage("shard", rows.n_rows):
        pieces = runtime.shuffle(
            _send_home,
            *(rows.blocks, rows.starts, rows.split(is_first), space, regions),
            n_parts=regions.n_shards,
            nbytes=nbytes,
        )
    with runtime.stage("cells", int(is_first.sum())):
        cells, layouts = runtime.run(
            _arrange,
            *(pieces, Blocks(range(len(pieces))), regions.sketch, seed),
            into=(Keep(nbytes), Gather()),
        )
    if not all(layouts):
        filled = np.flatnonzero([layout is not None for layout in layouts])
        cells, regions = cells.select(filled), regions.only(filled)
    numbers, centres, cell_sizes = map(list, zip(*filter(None, layouts), strict=True))
    bounds = bounds_of(map(len, numbers))
    return Shards(cells, bounds, regions, stack(numbers), centres, cell_sizes, bytes_per_row)


def _send_home(block: Matrix, start: int, is_first: Array, space: Space, regions: Regions) -> Mail:
    numbers = np.flatnonzero(is_first).astype(np.int32)
    rows = space.prepare(block if is_first.all() else block[numbers])
    advance(rows=len(is_first))
    return Mail(regions.homes(rows), (numbers + start, rows))


def _arrange(
    pieces: Iterable[tuple[Array, Matrix]], shard: int, sketch: Sketch, seed: int
) -> tuple[Cells, tuple[Array, Array, Array]] | tuple[None, None]:
    if not (arrived := list(pieces)):
        return None, None
    numbers, rows = stack_rows(arrived)
    del arrived
    order, centres, bounds = sort_into_cells(sketch(rows), generator(seed, "cells", shard))
    advance(rows=len(order))
    return Cells(rows[order], centres, bounds), (numbers[order], centres, np.diff(bounds))
