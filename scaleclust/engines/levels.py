"""Strictly nested partitions of the rows, from coarse to fine, with the labels among them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.clustering import Clustering
from scaleclust.kernels.partitions import adjusted_rand, by_size, intersection, majorities
from scaleclust.runtime.outputs import gathered

MOST_LEVELS = 5
# A level that adds less than this share to the agreement so far is not worth a column.
_LEAST_GAIN = 0.02
DOMINANT_SHARE = 0.8


class Levels(NamedTuple):
    finest: Array
    """Each row's cluster at the finest level, or -1 for noise."""
    table: Array
    """int32, (finest clusters, levels): the cluster of each at every level."""
    labels_level: int

    @classmethod
    def of(cls, partitions: list[Array], labels_level: int, item_of_row: Array) -> "Levels":
        """The partitions are of items, such as nodes, some of which may have no rows."""
        finest = partitions[-1][item_of_row]
        table = np.empty((int(partitions[-1].max()) + 2, len(partitions)), np.int32)
        table[partitions[-1]] = np.column_stack(partitions)
        (used,) = np.nonzero(np.bincount(finest + 1)[1:])
        if len(used) < len(table) - 1:
            numbers = np.full(len(table), -1, np.int32)
            numbers[used] = np.arange(len(used))
            finest = numbers[finest]
        return cls(finest, table[used], labels_level)

    @classmethod
    def of_majorities(cls, partitions: list[Array]) -> "Levels":
        """Return the last partition, with its clusters joined as the others join them."""
        is_labelled = partitions[-1] >= 0
        finest, ones = partitions[-1][is_labelled], np.ones(np.count_nonzero(is_labelled))
        columns = [np.arange(finest.max() + 1, dtype=np.int32)]
        for coarser in partitions[-2::-1]:
            parents = majorities(columns[0][finest], coarser[is_labelled], ones)
            columns.insert(0, parents[columns[0]])
        return cls(partitions[-1], np.column_stack(columns), len(columns) - 1)

    @classmethod
    def nested(
        cls, labels: Array, item_of_row: Array, coarser: list[Array], finer: list[Array]
    ) -> "Levels":
        """Nest partitions of items, from coarse to fine, around the rows' labels.

        Coarser levels take each cluster whole, and finer ones are divided at its boundaries. A
        level that then repeats its neighbour is left out.
        """
        if labels.max() < 0 or not (coarser or finer):
            return cls(labels, np.arange(labels.max() + 1, dtype=np.int32)[:, None], 0)
        cell_of_row = intersection(labels + 1, item_of_row + 1)
        rows = np.bincount(cell_of_row).astype(float)
        label_of_cell, item_of_cell = np.empty((2, len(rows)), np.int32)
        label_of_cell[cell_of_row], item_of_cell[cell_of_row] = labels, item_of_row
        (cells,) = np.nonzero(label_of_cell >= 0)
        nested, rows, items = [label_of_cell[cells]], rows[cells], item_of_cell[cells]
        for partition in reversed(coarser):
            parents = majorities(nested[0], np.append(partition + 1, 0)[items], rows)
            if 1 < len(np.unique(parents[nested[0]])) < len(np.unique(nested[0])):
                nested.insert(0, by_size(parents[nested[0]], rows))
        labels_level = len(nested) - 1
        for partition in finer:
            children = _divided(nested[-1], np.append(partition + 1, 0)[items], rows)
            if children.max() >= len(np.unique(nested[-1])):
                nested.append(by_size(children, rows))
        partitions = np.full((len(nested), len(label_of_cell)), -1, np.int32)
        partitions[:, cells] = nested
        return cls.of(list(partitions), labels_level, cell_of_row)

    @classmethod
    def restore(cls, clustering: Clustering) -> "Levels":
        """A clustering that holds no levels has its labels as the only one."""
        if "finest_level" not in clustering.row_arrays:
            table = np.arange(clustering.n_labels, dtype=np.int32)[:, None]
            return cls(gathered(clustering.labels), table, 0)
        finest = gathered(clustering.row_arrays["finest_level"])
        return cls(finest, clustering.arrays["level_table"], clustering.model["labels_level"])

    def added_to(self, clustering: Clustering) -> Clustering:
        counts = [len(np.unique(column)) for column in self.table.T]
        return replace(
            clustering,
            row_arrays=clustering.row_arrays | {"finest_level": self.finest},
            arrays=clustering.arrays | {"level_table": self.table},
            model=clustering.model | {"labels_level": self.labels_level},
            diagnostics=clustering.diagnostics | {"levels": counts},
        )

    def padded_table(self, label_ids: Array) -> Array:
        """Return the table with the labels' cluster ids, and a last line for noise."""
        table = np.pad(self.table, ((0, 1), (0, 0)), constant_values=-1)
        table[:-1, self.labels_level] = label_ids[self.table[:, self.labels_level]]
        return table

    def around(self, labels: Array) -> "Levels":
        """Return these levels with other labels, such as an earlier run's, in place of theirs."""
        columns, at = list(self.table.T), self.labels_level
        return Levels.nested(labels, self.finest, columns[:at], columns[at + 1 :])


def _divided(parents: Array, finer: Array, rows: Array) -> Array:
    """A cluster belongs to one parent. Its rows in another join that one's largest cluster.

    Label 0 is no cluster.
    """
    is_home = (majorities(finer, parents, rows)[finer] == parents) & (finer > 0)
    largest = majorities(parents, finer, np.where(is_home, rows, rows / (1 + rows.sum())))
    return intersection(parents, np.where(is_home, finer, largest[parents]))


def ari_with(levels: Array, sizes: Array, partitions: Array | None = None) -> Array:
    """Return the ARI, at least 0, of some partitions or else of the levels, with each level."""
    if partitions is None:
        return np.maximum(adjusted_rand(levels, levels[:0], sizes), 0)
    if not len(levels):
        return np.empty((len(partitions), 0))
    return np.maximum(adjusted_rand(partitions, levels, sizes), 0)


def most_telling(ari: Array, weights: Array, of_labels: Array) -> list[int]:
    """Pick, one at a time, the levels that add most to the weighted best ARI^2 with all levels.

    `ari` is between all levels, and `of_labels` is that of the labels with each.
    """
    picks: list[int] = []
    best = of_labels**2
    while len(weights) and len(picks) + 1 < MOST_LEVELS:
        gains = np.maximum(ari**2 - best, 0) @ weights
        if gains.max() <= _LEAST_GAIN * (best @ weights):
            break
        picks.append(int(gains.argmax()))
        best = np.maximum(best, ari[picks[-1]] ** 2)
    return picks


def is_dominated(sizes: Array) -> bool:
    """Return whether one cluster holds so many of the rows that the result should say why."""
    return bool(sizes.max(initial=0) > DOMINANT_SHARE * sizes.sum())
