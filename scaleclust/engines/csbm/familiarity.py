"""How like the training nodes a new node is: in its features, its words and its neighbours."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix
from scaleclust.engines.csbm.features import FeatureMap, mapped, sampled_rows
from scaleclust.engines.csbm.model import Model
from scaleclust.engines.csbm.rounds import Fit, Refiner
from scaleclust.kernels.kmeans import nearest_centres, squared_norms
from scaleclust.neighbors.familiarity import Familiarity
from scaleclust.runtime import Rows

_CALIBRATED_NODES = 2**16
# However closed the vocabulary, a text is not strange until most of its words are new.
_MOSTLY_NEW = float(np.log(2))


class Usual(NamedTuple):
    """What the training nodes were like. A part that is None finds nothing strange."""

    profiles: Array | None
    """(clusters, layers x clusters): the share of a cluster's edges that end in each."""
    edges: Familiarity | None
    features: Familiarity | None
    words: Familiarity | None

    @classmethod
    def of(cls, refiner: Refiner, fit: Fit, rows: Rows | None, seed: int) -> "Usual":
        links = fit.statistics.links + 1 / fit.statistics.links.shape[1]
        profiles = (links / links.sum(axis=1, keepdims=True)).astype(np.float32)
        misfits = refiner.partition(fit).misfits(profiles, refiner.cuts, _CALIBRATED_NODES)
        features = words = None
        if rows and (mapping := refiner.network.mapping):
            sample = sampled_rows(refiner.runtime, rows, seed)[0]
            model = Model.estimate(fit.statistics)
            features = Familiarity.of(_remoteness(mapped(sample, mapping), model))
            if mapping.is_text:
                # A word that one text alone has would be new, were that text left out.
                shared = (sample[:, mapping.terms] != 0).sum(axis=0) > 1
                words = Familiarity.of(_novelty(sample, mapping.terms[shared]), _MOSTLY_NEW)
        return cls(profiles, Familiarity.of(misfits), features, words)

    def of_rows(self, block: Matrix, mapping: FeatureMap, model: Model, features: Array) -> Array:
        """Return the familiarity of input rows, given what the mapping makes of them."""
        familiarity = np.ones(len(features), np.float32)
        if self.features:
            familiarity *= self.features(_remoteness(features, model))
        if self.words:
            familiarity *= self.words(_novelty(block, mapping.terms))
        return familiarity

    def arrays(self) -> dict[str, Array]:
        parts = self._asdict().items()
        return {f"usual_{name}": np.array(part) for name, part in parts if part is not None}

    @classmethod
    def restore(cls, arrays: dict[str, Array]) -> "Usual":
        profiles, *scales = (arrays.get(f"usual_{name}") for name in cls._fields)
        return cls(profiles, *(None if s is None else Familiarity(*s.tolist()) for s in scales))


def _remoteness(features: Array, model: Model) -> Array:
    """Return the log of one plus the squared distance to the nearest mean, in variances."""
    means = model.means.astype(np.float32)
    offsets = features - means[nearest_centres(features, means)]
    return np.log1p(squared_norms(offsets) / np.float32(model.variance))


def _novelty(block: Any, known: Array) -> Array:
    """Return minus the log of the share of each row's words that are known."""
    words = sparse.csr_array(block)
    # An empty text has no new word, and a text with no known word stays finite.
    n_words, n_known = (np.diff(part.indptr) + 0.5 for part in (words, words[:, known]))
    return np.log(n_words / n_known)
