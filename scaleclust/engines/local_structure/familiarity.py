"""How like the training neighbourhoods a new one is.

The likelihood cannot say: it is a ratio between classes, and is as sure far from all of them.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.engines.local_structure.descriptor import Descriptor
from scaleclust.engines.local_structure.kernels import LANES
from scaleclust.engines.local_structure.likelihood import fit_likelihood, log_densities
from scaleclust.engines.local_structure.pilot import Pilot
from scaleclust.engines.local_structure.shape_kernels import Densities
from scaleclust.neighbors.familiarity import Familiarity

_TILES_AT_ONCE = 32


class Usual(NamedTuple):
    """A density of whole neighbourhoods, with two Gaussians for each class."""

    densities: Densities
    familiarity: Familiarity

    @classmethod
    def of(cls, pilot: Pilot, codes: Array) -> "Usual":
        """Fit to half of the pilot, and calibrate on the rest. `codes` are its nodes' classes."""
        features = np.hstack(list(_whole(pilot.descriptor, pilot.squared, pilot.unit)))
        codes = codes[: len(pilot.members) : 2]
        weights = (codes == np.unique(codes)[:, None]).astype(np.float32)
        densities = fit_likelihood(np.ascontiguousarray(features[:, ::2]), weights)
        return cls(densities, Familiarity.of(_strangeness(features[:, 1::2], densities)))

    def __call__(self, descriptor: Descriptor, squared: Array, unit: float) -> Array:
        """Return the familiarity of the neighbourhoods with these squared distances."""
        parts = (_strangeness(part, self.densities) for part in _whole(descriptor, squared, unit))
        return self.familiarity(np.concatenate(list(parts)))

    def arrays(self) -> dict[str, Array]:
        parts = self.densities._asdict() | {"familiarity": np.array(self.familiarity)}
        return {f"usual_{name}": values for name, values in parts.items()}

    @classmethod
    def restore(cls, arrays: dict[str, Array]) -> "Usual | None":
        if "usual_familiarity" not in arrays:
            return None
        densities = Densities(*(arrays[f"usual_{name}"] for name in Densities._fields))
        return cls(densities, Familiarity(*arrays["usual_familiarity"].tolist()))


def _whole(descriptor: Descriptor, squared: Array, unit: float) -> Iterator[Array]:
    """Yield the features of neighbourhoods with no member left out, a cache-full at a time."""
    tiles, count = descriptor._replace(n_outliers=0).tiles(squared, unit), squared.shape[1]
    for run in spans(even_bounds(count, _TILES_AT_ONCE * LANES)):
        features = np.hstack([tile[:, 0] for tile in islice(tiles, _TILES_AT_ONCE)])
        yield features[:, : run.stop - run.start]


def _strangeness(features: Array, densities: Densities) -> Array:
    return -log_densities(densities, features).max(axis=0)
