"""Chance, by simulation: the same sweep on a cloud of uniform rows, which has no clusters.

The cloud fills a box along the rows' principal axes, as in the gap statistic (Tibshirani, Walther
and Hastie 2001).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, generator
from scaleclust.engines.forest.leaves import Leaves
from scaleclust.engines.forest.scales import Chance, Cuts, Sweep
from scaleclust.engines.forest.weights import weigh_lists
from scaleclust.neighbors.exact import flat_lists
from scaleclust.neighbors.metrics import normalised, normalises
from scaleclust.preprocessing.fence import without_far_rows

_CLOUD_ROWS = 1000
_NEGLIGIBLE_SPREAD = 1e-4
_LUCKY_EDGES = 3
_MOST_LUCK = 1000


class Cloud(NamedTuple):
    cuts: Cuts
    """One value for each level. The expected escapes are for a coefficient of 1."""
    n_nodes: int
    width: int
    dimension: float

    @classmethod
    def simulate(cls, spreads: Array, n_nodes: int, width: int, *, on_sphere: bool) -> "Cloud":
        shape = (n_nodes, len(spreads))
        rows = math.sqrt(3) * spreads * generator(0, "cloud").uniform(-1, 1, shape)
        if on_sphere:
            # Unit rows vary least along their mean.
            rows[:, -1] += math.sqrt(max(1 - spreads @ spreads, 0))
            rows = normalised("cosine", rows)[0]
            rows -= rows.mean(axis=0)
        rows = (rows / spreads[0]).astype(np.float32)
        everyone = np.arange(n_nodes, dtype=np.int32)
        lists = flat_lists("euclidean", rows, rows, everyone, min(width, n_nodes - 1))
        edges, dimension = weigh_lists(lists)
        chance = Chance(1, dimension)
        cuts = Sweep.of(Leaves.of_nodes(edges), chance).cuts(np.zeros(n_nodes, np.int32), chance)
        return cls(Cuts(*(values[:, 0] for values in cuts)), n_nodes, width, dimension)


def chance_in(dimension: float, width: int) -> Chance:
    """Interpolate between cubes of whole dimensions."""
    # 1, 2, 3, 4, 6, 8, 11, ...: the coefficient changes ever more slowly.
    sides = np.unique(np.round(2 ** (np.arange(15) / 2)))
    above = max(int(np.searchsorted(sides, dimension)), 1)
    around = sides[above - 1 : above + 1]
    logs = [math.log(cube_coefficient(int(side), width)) for side in around]
    return Chance(math.exp(np.interp(dimension, around, logs)), dimension)


@lru_cache(maxsize=256)
def cube_coefficient(n_columns: int, width: int) -> float:
    n_nodes = max(_CLOUD_ROWS, 4 * width)
    cuts = Cloud.simulate(np.ones(n_columns), n_nodes, width, on_sphere=False).cuts
    is_divided = cuts.expected > 0
    return float(np.median(cuts.escape[is_divided] / cuts.expected[is_divided]))


def principal_spreads(sample: Matrix, metric: str) -> Array:
    """Return the standard deviations along the principal axes, from the largest down."""
    rows = without_far_rows(normalised(metric, sample)[0]).astype(float)
    if sparse.issparse(rows):
        products = (rows @ rows.T).toarray()
        products -= products.mean(axis=0)
        products -= products.mean(axis=1, keepdims=True)
    else:
        rows -= rows.mean(axis=0)
        products = rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T
    spreads = np.sqrt(np.maximum(np.linalg.eigvalsh(products)[::-1], 0) / rows.shape[0])
    return spreads[spreads > _NEGLIGIBLE_SPREAD * spreads[0]] if spreads[0] else np.ones(1)


def cloud_like(spreads: Array, n_nodes: int, width: int, metric: str) -> Cloud:
    n_nodes = int(np.clip(n_nodes, 2, max(_CLOUD_ROWS, 4 * width)))
    return Cloud.simulate(
        spreads, n_nodes, width, on_sphere=normalises(metric) and len(spreads) > 1
    )


def energy_ratio(cuts: Cuts, n_nodes: float, cloud: Cloud) -> float:
    """Return the least ratio of the rows' energy to the cloud's, at equal resolution.

    Here the energy is the escape plus a price on the chance that two nodes share a cluster.
    """
    share = cloud.n_nodes / max(n_nodes, cloud.n_nodes)
    prices = np.geomspace(1 / n_nodes**2, n_nodes, 256)

    def energies(levels: Cuts, scale: float = 1) -> Array:
        # Luck may spare any cluster a few edges, but not nearly all of them.
        luck = _LUCKY_EDGES * (1 / levels.together - 1) / (cloud.width * n_nodes)
        escape = scale * levels.escape
        return np.minimum(escape + luck, _MOST_LUCK * escape) + prices[:, None] * levels.together

    scale, of_rows = share ** (1 / cloud.dimension), energies(cuts).min(axis=1)
    of_cloud = energies(cloud.cuts, scale)
    together = cloud.cuts.together[of_cloud.argmin(axis=1)]
    neighbourhoods = together * cloud.n_nodes / cloud.width
    # Escape follows the power law only in clusters several times as large as a neighbourhood.
    is_comparable = neighbourhoods >= 4 * (1 - share)
    # Rows that are spaced more evenly than by chance have no lucky gaps, so every cut costs more.
    if (is_fine := is_comparable & (neighbourhoods >= 1) & (together < 1 / 5)).any():
        scale *= max(np.median((of_rows / of_cloud.min(axis=1))[is_fine]), 1)
    ratios = of_rows / np.minimum(energies(cloud.cuts, scale).min(axis=1), prices)
    return float(ratios[is_comparable].min(initial=1))
