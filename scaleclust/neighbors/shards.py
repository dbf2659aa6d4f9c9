"""Moving the distinct rows into shards, in cell order. A row's place there is its node number."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, bounds_of, generator, group_by, spans, stack
from scaleclust.core.events import advance
from scaleclust.neighbors.cells import sort_into_cells
from scaleclust.neighbors.kernels import Cells
from scaleclust.neighbors.metrics import Space
from scaleclust.neighbors.regions import Regions, Sketch
from scaleclust.runtime import Blocks, Gather, Keep, Rows, Runtime, Shuffle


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
        pieces, counts = runtime.run(
            _send_home,
            *(rows.blocks, rows.starts, rows.split(is_first), space, regions),
            into=(Shuffle(regions.n_shards, nbytes), Gather()),
        )
    sizes = np.sum(counts, axis=0)
    if not sizes.all():
        (filled,) = np.nonzero(sizes)
        pieces, regions, sizes = pieces.select(filled), regions.only(filled), sizes[filled]
    bounds = bounds_of(sizes)
    with runtime.stage("cells", int(bounds[-1])):
        cells, layouts = runtime.run(
            _arrange,
            *(pieces, Blocks(range(len(sizes))), regions.sketch, seed),
            into=(Keep(nbytes), Gather()),
        )
    row_of_node = np.empty(bounds[-1], np.int32)
    for (numbers, _, _), span in zip(layouts, spans(bounds), strict=True):
        row_of_node[span] = numbers
    _, centres, cell_sizes = map(list, zip(*layouts, strict=True))
    return Shards(cells, bounds, regions, row_of_node, centres, cell_sizes, bytes_per_row)


def _send_home(
    block: Matrix, start: int, is_first: Array, space: Space, regions: Regions
) -> tuple[list[Any], list[int]]:
    numbers = np.flatnonzero(is_first).astype(np.int32)
    rows = space.prepare(block if is_first.all() else block[numbers])
    members = group_by(regions.homes(rows), regions.n_shards)
    advance(rows=len(is_first))
    pieces = [(numbers[m] + start, rows[m]) if len(m) else None for m in members]
    return pieces, [len(m) for m in members]


def _arrange(
    pieces: Iterable[tuple[Array, Matrix]], shard: int, sketch: Sketch, seed: int
) -> tuple[Cells, tuple[Array, Array, Array]]:
    numbers, rows = map(stack, zip(*pieces, strict=True))
    order, centres, bounds = sort_into_cells(sketch(rows), generator(seed, "cells", shard))
    advance(rows=len(order))
    return Cells(rows[order], centres, bounds), (numbers[order], centres, np.diff(bounds))
