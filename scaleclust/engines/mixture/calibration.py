"""How far from its component a new row may lie before its label deserves less confidence."""

import numpy as np
from scipy.special import chdtri

from scaleclust.core.arrays import Array
from scaleclust.engines.mixture.fitted import FittedMixture, nearest_components
from scaleclust.engines.mixture.models import Model
from scaleclust.neighbors.familiarity import Familiarity

_MOST_LEVERAGE = 0.95


def calibrated(fitted: FittedMixture, sample: Array, n_rows: int) -> Familiarity:
    """Calibrate on a sample of the `n_rows` training rows, each as if it had been left out.

    A row draws the fit towards itself. On average that shortens its squared distance by twice the
    parameters per row (Akaike), and for a full covariance by about its leverage, distance^2 / rows.
    """
    parts = [nearest_components(scores, fitted) for scores in fitted.scores(sample)]
    components, squares = map(np.concatenate, zip(*parts, strict=True))
    model, d = Model(*fitted.code), len(fitted.fitted_columns)
    own = model.n_parameters(2, d) - model.n_parameters(1, d)
    shared = max(model.n_parameters(1, d) - own, 0)
    per_row = own / np.maximum(fitted.weights * n_rows, 1) + shared / n_rows
    leverages = np.minimum(2 * per_row[components] * squares / d**2, _MOST_LEVERAGE)
    # What the model itself expects is never strange, however tight the training rows were.
    expected = float(np.log1p(chdtri(d, 0.01)))
    return Familiarity.of(np.log1p(squares / (1 - leverages)), least_edge=expected)
