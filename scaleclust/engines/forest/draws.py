"""Exact draws of the forest, by Wilson's algorithm, spread over the workers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, generator, spans, stack
from scaleclust.core.errors import ParameterError
from scaleclust.core.events import advance
from scaleclust.engines.forest.posterior_kernels import Walk, cumulative_weights, wilson_roots
from scaleclust.graphs.kernels import Csr
from scaleclust.runtime import Blocks, Gather, Keep, Runtime
from scaleclust.runtime.outputs import BlockArray, deliver

_BLOCK_VALUES = 2**22
_BLOCKS_WANTED = 16
_MOST_STEPS_PER_NODE, _SPARE_STEPS = 1000, 10**8


@dataclass(frozen=True, eq=False)
class PartitionDraws:
    """Partitions drawn from the posterior. It indexes and converts like its `labels`."""

    labels: Any
    """int32, (draws, rows). Trees are numbered from 0 within each draw."""
    n_clusters: Array
    """The number of trees in each draw."""

    def law_of_k(self) -> Array:
        """Return the share of draws with 0, 1, 2, ... trees."""
        return np.bincount(self.n_clusters) / len(self.n_clusters)

    def co_clustering(self, pairs: Any) -> Array:
        """Return, for each pair of row numbers, the share of draws that put both in one tree."""
        pairs, n_rows = np.asarray(pairs), self.shape[1]
        is_table = pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.dtype.kind in "iu"
        if not is_table or ((pairs < 0) | (pairs >= n_rows)).any():
            raise ParameterError(f"pairs must be (m, 2) row numbers from 0 to {n_rows - 1}.")
        both = np.asarray(self.labels[:, pairs.ravel()])
        return (both[:, 0::2] == both[:, 1::2]).mean(axis=0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.labels.shape

    def __len__(self) -> int:
        return len(self.n_clusters)

    def __getitem__(self, index: Any) -> Any:
        return self.labels[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(np.asarray(self.labels), dtype, copy=copy)


def draw_partitions(
    runtime: Runtime,
    graph: Blocks,
    root_weights: Array,
    node_of_row: Array,
    n_draws: int,
    seed: int,
) -> PartitionDraws:
    """Draw from the forest on `graph`, one block that holds the whole `Csr`."""
    n_rows = len(node_of_row)
    bounds = even_bounds(n_draws, max(min(n_draws // _BLOCKS_WANTED, _BLOCK_VALUES // n_rows), 1))
    nbytes = 4 * n_draws * n_rows
    with runtime.stage("draws", n_draws * n_rows):
        labels, counts = runtime.run(
            _draw,
            *(
                graph.select([0] * (len(bounds) - 1)),
                root_weights,
                node_of_row,
                Blocks(spans(bounds)),
                seed,
            ),
            into=(Keep(nbytes), Gather()),
        )
        drawn = BlockArray(labels, bounds, np.int32, (n_rows,))
        return PartitionDraws(deliver(runtime, drawn, in_memory=nbytes <= 200e6), stack(counts))


def _draw(
    graph: Csr, root_weights: Array, node_of_row: Array, draws: slice, seed: int
) -> tuple[Array, Array]:
    walk = Walk(graph.indptr, graph.columns, cumulative_weights(graph), root_weights)
    n_nodes, rng = len(root_weights), generator(seed, "draws", draws.start)
    most_steps = _MOST_STEPS_PER_NODE * n_nodes + _SPARE_STEPS
    labels = np.empty((draws.stop - draws.start, len(node_of_row)), np.int32)
    for line in labels:
        roots, steps = wilson_roots(walk, rng, most_steps)
        if steps > most_steps:
            raise ParameterError(
                f"The root weights are so small that a draw took over {most_steps:,} steps of its "
                "random walks. Raise them."
            )
        line[:] = (np.cumsum(roots == np.arange(n_nodes)) - 1)[roots][node_of_row]
        advance(rows=len(line), edges=steps)
    return labels, labels.max(axis=1) + 1
