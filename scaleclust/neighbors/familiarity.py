"""How like the training rows a new row is."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array

_LEAST_DECAY = 0.01


class Familiarity(NamedTuple):
    """1 up to the strangeness that 1% of the training rows exceed.

    Beyond that it is the chance of being so strange, over that 1%. The tail is taken as
    exponential, so strangeness should be a logarithm.
    """

    edge: float
    decay: float

    @classmethod
    def of(cls, strangeness: Array, least_edge: float = -np.inf) -> "Familiarity":
        """Calibrate on training rows that are scored as if they were new."""
        if not len(finite := strangeness[np.isfinite(strangeness)]):
            return cls(max(least_edge, 0.0), 1.0)
        common, rare = np.quantile(finite, [0.9, 0.99]).tolist()
        return cls(max(rare, least_edge), max((rare - common) / float(np.log(10)), _LEAST_DECAY))

    def __call__(self, strangeness: Array) -> Array:
        return np.exp(-np.fmax(strangeness - self.edge, 0) / self.decay).astype(np.float32)
