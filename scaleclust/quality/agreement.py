"""How two labellings of the same rows agree."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from scaleclust.core.arrays import Array


class Overlaps(NamedTuple):
    """The cells of a contingency table that are not empty."""

    left: Array
    right: Array
    counts: Array

    @classmethod
    def of(cls, left: Array, right: Array) -> "Overlaps":
        return cls.with_cells(left, right)[0]

    @classmethod
    def with_cells(cls, left: Array, right: Array) -> tuple["Overlaps", Array]:
        """Tabulate two arrays of integers, and also return the cell of each row."""
        (lefts, left), (rights, right) = distinct(left), distinct(right)
        kind = np.int32 if len(lefts) * len(rights) < 2**31 else np.int64
        keys, cells = distinct(left.astype(kind, copy=False) * kind(len(rights)) + right)
        at_left, at_right = np.divmod(keys, max(len(rights), 1))
        return cls(lefts[at_left], rights[at_right], np.bincount(cells, minlength=len(keys))), cells

    def margins(self) -> tuple[Array, Array]:
        """Return, for each cell, the rows with its left label and the rows with its right."""
        left, right = (distinct(side)[1] for side in (self.left, self.right))
        return np.bincount(left, self.counts)[left], np.bincount(right, self.counts)[right]

    def adjusted_rand_index(self) -> float:
        def pairs(group_sizes: Array) -> float:
            return float(self.counts @ (group_sizes - 1.0))

        both, (left, right) = pairs(self.counts), map(pairs, self.margins())
        if both == left == right:
            return 1.0
        by_chance = left * right / pairs(np.full(len(self.counts), self.counts.sum()))
        return (both - by_chance) / ((left + right) / 2 - by_chance)

    def normalized_mutual_information(self) -> float:
        """Return the mutual information over the mean of the two entropies."""
        total = self.counts.sum()

        def entropy(group_sizes: Array) -> float:
            return float(-xlogy(self.counts / total, group_sizes / total).sum())

        apart = sum(map(entropy, self.margins()))
        return float(np.clip(2 - 2 * entropy(self.counts) / apart, 0, 1)) if apart else 1.0

    def scores(self) -> dict[str, float]:
        return {"ari": self.adjusted_rand_index(), "nmi": self.normalized_mutual_information()}


def distinct(values: Array) -> tuple[Array, Array]:
    """Return the sorted values in use, and the position of each. A short range needs no sort."""
    if not len(values) or int(values.max()) - (least := int(values.min())) > len(values):
        return np.unique(values, return_inverse=True)
    offsets = values - values.dtype.type(least)
    is_used = np.zeros(int(offsets.max()) + 1, bool)
    is_used[offsets] = True
    return np.flatnonzero(is_used) + least, (np.cumsum(is_used, dtype=np.int32) - 1)[offsets]
