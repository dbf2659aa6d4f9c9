"""Sharding by place: k-means regions of a sample, grouped into shards of similar size."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, even_bounds, spans
from scaleclust.kernels import kmeans
from scaleclust.preprocessing.fence import without_far_rows
from scaleclust.runtime.space import TASK_BYTES

_LARGEST_SHARD = 2**17
_UNSHARDED_ROWS = 4096
_LIST_BYTES_PER_NEIGHBOR = 40
_REGIONS_PER_SHARD, _MOST_REGIONS = 16, 2**14
_SCOUT_STRIDE, _SCOUT_MARGIN = 24, 1.2
_SAMPLE_PER_REGION = 48
_BORDER_SHARE, _TERRITORIES_PER_SHARD = 0.3, 4
_SAMPLE_BYTES = 150e6
_SKETCH_COLUMNS = 48
_SKETCH_FEATURES = 2**16
_ROUNDING = 4e-6


def largest_shard(values_per_row: float, width: int) -> int:
    """Return how many rows a task can search together with as many visitors."""
    bytes_per_row = 8 * values_per_row + _LIST_BYTES_PER_NEIGHBOR * width
    return int(min(max(TASK_BYTES / 2 / bytes_per_row, 4 * width), _LARGEST_SHARD))


def count_shards(n_nodes: int, largest: int, *, visits_are_cheap: bool) -> int:
    needed = math.ceil(n_nodes / largest)
    if n_nodes < _UNSHARDED_ROWS or not visits_are_cheap:
        return needed
    # More shards than memory needs give threads work to share. An even number shares best.
    return 2 * math.ceil(max(needed, 4, round(n_nodes ** (1 / 3) / 10)) / 2)


def sample_size(n_shards: int, values_per_row: float) -> int:
    return int(
        min(_SAMPLE_PER_REGION * count_regions(n_shards), _SAMPLE_BYTES / 8 / values_per_row)
    )


def count_regions(n_shards: int) -> int:
    return (
        min(_REGIONS_PER_SHARD * n_shards, max(_MOST_REGIONS, 2 * n_shards)) if n_shards > 1 else 1
    )


@dataclass(frozen=True)
class Sketch:
    """Gives rows dense coordinates, in which shards and cells are laid out."""

    columns: Array | None = None
    projection: Array | None = None
    centre: Array | None = None

    @classmethod
    def fit(cls, sample: Any, rng: np.random.Generator) -> "Sketch":
        if not sparse.issparse(sample):
            return cls()
        used, counts = np.unique(sample.indices, return_counts=True)
        columns = np.sort(used[np.argsort(-counts, kind="stable")[:_SKETCH_FEATURES]])
        common = sample[:, columns]
        projection = rng.standard_normal((len(columns), _SKETCH_COLUMNS), np.float32)
        for _ in range(2):
            projection = np.linalg.qr(common.T @ (common @ projection))[0]
        return cls(columns, projection, (common @ projection).mean(axis=0))

    def __call__(self, rows: Any) -> Array:
        if self.projection is None:
            return rows
        return rows[:, self.columns] @ self.projection - self.centre


@dataclass(frozen=True)
class Regions:
    """A row's home is the shard that holds its nearest region."""

    sketch: Sketch
    centres: Array
    shard_of_region: Array
    """Rising, so each shard's regions are consecutive."""

    @classmethod
    def fit(cls, sample: Matrix, n_shards: int, rng: np.random.Generator) -> "Regions":
        sample = without_far_rows(sample)
        sketch = Sketch.fit(sample, rng)
        points = sketch(sample)
        centres = kmeans.balanced_centres(points, min(count_regions(n_shards), len(points)), 5, rng)
        nearest, second, margins = _two_nearest(points, centres)
        sizes = np.bincount(nearest, minlength=len(centres))
        at_border = (margins < np.quantile(margins, _BORDER_SHARE)) & (sizes[second] > 0)
        most_rows = len(points) / n_shards / _TERRITORIES_PER_SHARD
        territory = _territories(nearest[at_border], second[at_border], sizes, most_rows)
        weights = np.bincount(territory, sizes)
        places = kmeans.label_sums(points, territory[nearest], len(weights))
        places /= np.maximum(weights, 1)[:, None]
        shard_of_territory = np.full(len(weights), -1)
        for shard, members in enumerate(
            _bisect(places, weights, np.flatnonzero(weights), n_shards)
        ):
            shard_of_territory[members] = shard
        shard_of_region = shard_of_territory[territory]
        order = np.argsort(shard_of_region, kind="stable")[np.count_nonzero(sizes == 0) :]
        return cls(sketch, centres[order], shard_of_region[order])

    @property
    def n_shards(self) -> int:
        return int(self.shard_of_region[-1]) + 1

    def only(self, shards: Array) -> "Regions":
        kept = np.isin(self.shard_of_region, shards)
        renumbered = np.searchsorted(shards, self.shard_of_region[kept])
        return replace(self, centres=self.centres[kept], shard_of_region=renumbered)

    def homes(self, rows: Matrix) -> Array:
        return self.shard_of_region[kmeans.nearest_centres(self.sketch(rows), self.centres)]

    def tiles(self, n_rows: int) -> list[slice]:
        return spans(even_bounds(n_rows, max(2**20 // len(self.centres), 256)))

    def gaps(self, rows: Matrix, radii: Array | None) -> Array:
        """Return how far each row is from each shard, in units of its radius: (shards, rows).

        The gap to a region is the distance to the plane halfway between it and the row's own.
        No row of that region can be nearer, so a shard with a gap over 1 holds no row within the
        radius. Without radii, the unit is the distance to the row's own region.
        """
        gaps, firsts = self._region_gaps(rows, radii), np.arange(self.n_shards + 1)
        by_shard = spans(np.searchsorted(self.shard_of_region, firsts))
        return np.stack([gaps[regions].min(axis=0) for regions in by_shard])

    def around(self, rows: Matrix, radii: Array | None, gap: float) -> tuple["Regions", Array]:
        """Return the regions that some scouts among the rows come near, and their shards' numbers.

        Measuring every row against all regions would grow with the square of the shards.
        """
        scouts = np.arange(0, rows.shape[0], _SCOUT_STRIDE)
        is_near = np.zeros(len(self.centres), bool)
        for some in (scouts[tile] for tile in self.tiles(len(scouts))):
            gaps = self._region_gaps(rows[some], None if radii is None else radii[some])
            is_near |= gaps.min(axis=1) <= _SCOUT_MARGIN * gap
        shards, renumbered = np.unique(self.shard_of_region[is_near], return_inverse=True)
        return replace(self, centres=self.centres[is_near], shard_of_region=renumbered), shards

    def _region_gaps(self, rows: Matrix, radii: Array | None) -> Array:
        points = self.sketch(rows)
        scores = kmeans.centre_scores(points, self.centres)
        own, least = kmeans.lowest_scores(scores)
        norms, centre_norms = kmeans.squared_norms(points), kmeans.squared_norms(self.centres)
        scores -= least + _ROUNDING * (norms + centre_norms[own])
        scores -= _ROUNDING * centre_norms[:, None]
        present = np.flatnonzero(np.bincount(own))
        spacing = [np.linalg.norm(self.centres - self.centres[r], axis=1) for r in present]
        inverse = 0.5 / np.maximum(np.column_stack(spacing), np.float32(1e-12))
        scores *= np.take(inverse, np.searchsorted(present, own), axis=1)
        if radii is None:
            radii = np.sqrt(np.maximum(least + norms, 0))
        scores /= np.maximum(radii, np.float32(1e-12))
        return np.maximum(scores, 0, out=scores)


def _two_nearest(points: Array, centres: Array) -> tuple[Array, Array, Array]:
    """Return each point's two nearest centres, and how much farther the second is, as a share."""
    found = []
    for tile in spans(even_bounds(len(points), 1024)):
        scores = kmeans.centre_scores(points[tile], centres)
        nearest, least = kmeans.lowest_scores(scores)
        scores[nearest, np.arange(len(nearest))] = np.float32(1e30)
        second, next_least = kmeans.lowest_scores(scores)
        distances = np.maximum(least + kmeans.squared_norms(points[tile]), 1e-6)
        found.append((nearest, second, (next_least - least) / distances))
    nearest, second, margins = map(np.concatenate, zip(*found, strict=True))
    return nearest, second, margins


def _territories(left: Array, right: Array, sizes: Array, most_rows: float) -> Array:
    """Join the regions with the most rows on their common border, so that clusters stay whole."""
    n_regions = len(sizes)
    pairs = np.minimum(left, right) * np.int64(n_regions) + np.maximum(left, right)
    pairs, counts = np.unique(pairs, return_counts=True)
    pairs = np.column_stack(np.divmod(pairs, n_regions))
    territory, rows = np.arange(n_regions), sizes.copy()
    for pair in pairs[np.argsort(-counts / sizes[pairs].min(axis=1), kind="stable")]:
        kept, joined = territory[pair]
        if kept != joined and rows[kept] + rows[joined] <= most_rows:
            territory[territory == joined] = kept
            rows[kept] += rows[joined]
    return territory


def _bisect(centres: Array, sizes: Array, members: Array, n_shards: int) -> list[Array]:
    """Cut the territories in two across their main axis, in proportion, until there are enough."""
    n_shards = min(n_shards, len(members))
    if n_shards == 1:
        return [members]
    offsets = centres[members] - np.average(centres[members], axis=0, weights=sizes[members])
    position = offsets @ offsets[kmeans.squared_norms(offsets).argmax()]
    for _ in range(8):
        position = offsets @ (position / (np.linalg.norm(position) or 1) @ offsets)
    ordered = members[np.argsort(position, kind="stable")]
    n_left, below = n_shards // 2, np.cumsum(sizes[ordered])
    cut = int(abs(below - below[-1] * n_left / n_shards).argmin()) + 1
    cut = min(max(cut, n_left), len(members) - (n_shards - n_left))
    left = _bisect(centres, sizes, ordered[:cut], n_left)
    return left + _bisect(centres, sizes, ordered[cut:], n_shards - n_left)
