"""Choosing the number of clusters, by the objective less a penalty for each parameter."""

import math
from collections.abc import Callable

from scaleclust.core.errors import ParameterError
from scaleclust.engines.csbm.model import Model
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.rounds import Fit

_GROWTH = 1.5
_PATIENCE = 2


def penalised_objective(fit: Fit, network: Network) -> float:
    count, statistics = fit.n_clusters, fit.statistics
    penalty = (count * network.n_columns + count - 1) * math.log(network.n_nodes) / 2
    if network.neighbors and network.n_columns:
        # A kNN graph is a function of the features, so it is no further evidence of their clusters.
        return Model.estimate(statistics).feature_objective(statistics) - penalty
    blocks = network.n_layers * count * (count + 1) / 2
    return fit.objective - penalty - blocks * math.log(max(network.graph.n_entries / 2, 2)) / 2


def best_count(score: Callable[[int], float], most: int, possible: int) -> dict[int, float]:
    """Return the score of each count tried: by growing steps, and then closing in on the best."""
    scores, count, limit = {}, 1, min(most, possible)
    while True:
        scores[count] = score(count)
        best = max(scores, key=scores.__getitem__)
        if count == limit or sum(tried > best for tried in scores) >= _PATIENCE:
            break
        count = min(max(count + 1, int(count * _GROWTH)), limit)
    while True:
        best = max(sorted(scores), key=scores.__getitem__)
        below = max((tried for tried in scores if tried < best), default=best)
        above = min((tried for tried in scores if tried > best), default=best)
        farther = below if best - below >= above - best else above
        if abs(farther - best) <= 1:
            break
        scores[(best + farther) // 2] = score((best + farther) // 2)
    if best == most < possible:
        raise ParameterError(
            f"The penalised objective is still rising at {most} clusters, so these data do not "
            "settle their number, as is usual for a real graph. Give n_clusters, or raise "
            "max_clusters if you expect more."
        )
    return dict(sorted(scores.items()))
