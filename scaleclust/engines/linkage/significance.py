"""How far each side of a merge is denser than the merge, in units of what chance would give."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.linkage import defaults, forests
from scaleclust.engines.linkage import flat_kernels as kernels
from scaleclust.engines.linkage.flat_kernels import Dendrogram
from scaleclust.engines.linkage.tree import ClusterTree

_MERGES_AT_ONCE = 2**16


def significance(tree: ClusterTree, dendrogram: Dendrogram, size: int) -> Array:
    """Return float32 (merges, 2), where 1 is the most that chance gives, and 0 is a small side.

    A side is at least as significant as any split within it.
    """
    n_draws = int(dendrogram.masses[-1])
    excess = kernels.excess_masses(dendrogram)
    sides = np.zeros(excess.shape, np.float32)
    for span in forests.tiles(len(sides), _MERGES_AT_ONCE):
        masses = dendrogram.masses[dendrogram.children[span]]
        large = masses >= size
        sides[span][large] = excess[span][large] / _chance_excess(tree, masses[large], n_draws)
    kernels.spread_upwards(dendrogram.children, sides)
    return sides


def _chance_excess(tree: ClusterTree, masses: Array, n_draws: int) -> Array:
    """Return the most excess of mass that chance gives to lumps of these sizes.

    log r_k has a standard error of 1 / (d sqrt(k)) in d dimensions. For chance to cut off m rows,
    the density must be low all along their boundary, in (m / k)^(1 - 1/d) independent places, and
    it gets about n / m tries. On a line one gap is enough, and any of n / k will do.
    """
    k = max(tree.min_samples * (n_draws / tree.n_rows if tree.counts_copies else 1), 2)
    dimension = np.clip(tree.dimension, 1, tree.n_columns)
    places = (masses / np.float32(k)) ** np.float32(1 - 1 / dimension)
    tries = np.float32(n_draws) / (masses if tree.n_columns > 1 else k)
    # The tail bound of a log-gamma variable, in standard errors.
    rarity = np.log(np.maximum(tries, 1)) / places
    percolation = defaults.PERCOLATION * (1 + 0.5 * masses / (masses + defaults.LARGE_LUMP))
    chance = percolation + np.sqrt(2 * rarity) + rarity / k**0.5
    return masses * chance / (tree.dimension * np.sqrt(k))
