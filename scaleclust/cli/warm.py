"""`scaleclust warm`: filling the JIT cache, as an image's build does."""

import sys
import warnings
from typing import Any

import numpy as np

from scaleclust.core.errors import ScaleclustWarning
from scaleclust.engines import ENGINES
from scaleclust.neighbors.build import EXACT_NODES

_SHAPES = ((600, 2, np.float64), (3000, 8, np.float64), (EXACT_NODES + 4000, 16, np.float32))


def warm() -> None:
    """Run every engine on small generated inputs, so that later jobs need not compile."""
    rng = np.random.default_rng(0)
    warnings.simplefilter("ignore", ScaleclustWarning)
    for name, entry in ENGINES.items():
        make: Any = entry.estimator()
        print(f"compiling {name}", file=sys.stderr)
        for n_rows, n_columns, dtype in _SHAPES:
            X = (
                rng.standard_normal((n_rows, n_columns)) + 4 * rng.integers(2, size=(n_rows, 1))
            ).astype(dtype)
            model = make(n_clusters=2).fit(X[50:])
            model.predict(X[:500])
            if n_rows < EXACT_NODES:
                make(n_clusters=2).fit(X, previous=model)
