"""Eldridge, Belkin and Wang's stopping rule: sample until consecutive trees agree."""

import math
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from scaleclust.core.arrays import Array, generator
from scaleclust.core.errors import InputError, ScaleclustWarning
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.algorithm import Grown, Recipe, tree_of_graph
from scaleclust.engines.linkage.distortion import Units, merge_distortion
from scaleclust.engines.linkage.tree import ClusterTree
from scaleclust.neighbors.build import build_graph
from scaleclust.neighbors.exact import flat_lists
from scaleclust.neighbors.metrics import Space
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.runtime import Blocks, Runtime, load_rows

_GROWTH_OF_K = 0.6
_AGREEMENTS = 2
_NEIGHBORS_PER_FOLD = 32
_MOST_FOLDS = 32
_MOST_BYTES = 100e6


class Step(NamedTuple):
    n_rows: int
    min_samples: int
    distortion: float
    """From the tree of the sample before, on that sample's rows."""


class Convergence(NamedTuple):
    curve: list[Step]
    converged: bool
    tree: ClusterTree
    """That of the last sample."""
    rows: Array
    """The input row that each of the tree's rows is. Each earlier sample is a prefix of these."""


@dataclass(kw_only=True, eq=False, repr=False)
class StoppingRule(NeighborParameters):
    tolerance: Annotated[float, Field(gt=0)]
    units: Units
    alpha: Annotated[float, Field(ge=1)]
    first_rows: Annotated[int, Field(ge=16)]
    max_rows: Annotated[int, Field(ge=32)] | None


def sample_until_stable(
    X: Any,
    tolerance: float = 0.2,
    *,
    units: Units = "density",
    alpha: float = math.sqrt(2),
    first_rows: int = 1000,
    max_rows: int | None = None,
    **search: Any,
) -> Convergence:
    """Double a random sample until its tree has twice in a row changed by at most `tolerance`.

    Each tree of n rows takes `min_samples` = n^0.6, since with a fixed one it would not converge.

    Parameters
    ----------
    X
        Any input that an estimator takes.
    tolerance, units
        The greatest `merge_distortion` at which two trees agree.
    alpha
        As for `RobustSingleLinkage`.
    first_rows, max_rows
        The size of the first sample, and a limit on the last. By default that is 100 MB of rows.
    search
        `metric`, `n_neighbors`, `recall` and `random_state`, as for `knn_graph`.
    """
    limits = {"tolerance": tolerance, "first_rows": first_rows, "max_rows": max_rows}
    rule = StoppingRule.from_dict(search | limits | {"units": units, "alpha": alpha})
    with Runtime.start("linkage") as runtime:
        rows = load_rows(runtime, X)
        fitting = int(_MOST_BYTES / rows.dtype.itemsize / max(rows.values_per_row, 16))
        sizes = _sizes(rule.first_rows, min(rule.max_rows or fitting, rows.n_rows))
        numbers = generator(rule.seed, "nested").choice(rows.n_rows, sizes[-1], replace=False)
        curve: list[Step] = []
        previous, converged = None, False
        for size in sizes:
            ordered, position = np.unique(numbers[:size], return_inverse=True)
            tree = _tree_of(runtime, rows.take(runtime, ordered)[position], rule).tree
            if previous:
                shared = np.arange(previous.n_rows)
                change = merge_distortion(previous, tree, rule.units, rows=(shared, shared))
                curve.append(Step(size, tree.min_samples, change))
            previous, latest = tree, [step.distortion for step in curve[-_AGREEMENTS:]]
            if converged := len(latest) == _AGREEMENTS and max(latest) <= rule.tolerance:
                break
    if not converged:
        warnings.warn(
            f"The trees had not settled within {rule.tolerance} by {tree.n_rows:,} rows; the last "
            f"change was {latest[-1]:.3g}. Allow more rows or a greater tolerance. With many "
            'columns, use units="radius".',
            ScaleclustWarning,
            stacklevel=2,
        )
    return Convergence(curve, converged, tree, numbers[: tree.n_rows])


def _sizes(first: int, most: int) -> list[int]:
    if most < 2 * first:
        raise InputError(
            f"A sample of {first:,} rows cannot double within {most:,}. Lower first_rows."
        )
    return [first << doublings for doublings in range((most // first).bit_length())]


def _tree_of(runtime: Runtime, sample: Any, rule: StoppingRule) -> Grown:
    rows = load_rows(runtime, sample)
    graph = build_graph(runtime, rows, rule)
    min_samples = round(rows.n_rows**_GROWTH_OF_K)
    radii = wide_radii(runtime, sample, graph.first_rows(), graph.space, min_samples)
    recipe = Recipe(min_samples, rule.alpha, split=False, exact=False, search=rule)
    return tree_of_graph(runtime, rows, recipe, graph, radii)


def wide_radii(runtime: Runtime, sample: Any, wanted: Array, space: Space, k: int) -> Array:
    """Estimate r_k, for some rows of a shuffled sample, with short lists however large k is.

    A ball that holds k of the rows holds about g of a share g / k of them. One such subsample is
    as noisy as r_g, so the radii from disjoint ones are averaged.
    """
    n_folds = math.ceil(k / _NEIGHBORS_PER_FOLD)
    width, points = max(round((k - 1) / n_folds), 1), space.prepare(sample)
    folds = [np.arange(fold, points.shape[0], n_folds) for fold in range(min(n_folds, _MOST_FOLDS))]
    arguments = (Blocks(folds), points, wanted, space.search_metric, width)
    with runtime.stage("radii"):
        mean = runtime.sum(_radii_in_fold, *arguments) / np.float32(len(folds))
    return space.in_metric_units(mean)


def _radii_in_fold(fold: Array, points: Any, wanted: Array, metric: str, width: int) -> Array:
    own = np.full(points.shape[0], -1, np.int32)
    own[fold], rows = np.arange(len(fold)), points[fold]
    tiles = (wanted[span] for span in forests.tiles(len(wanted), 2**16))
    lists = (flat_lists(metric, rows, points[tile], own[tile], width) for tile in tiles)
    return np.concatenate([found.distances[:, -1].copy() for found in lists])
