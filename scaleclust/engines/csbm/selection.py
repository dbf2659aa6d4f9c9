"""Choosing the number of clusters, by the objective less a penalty for each parameter."""

import math
from collections.abc import Callable
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from scaleclust.engines.csbm.model import Model
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.rounds import Fit

_GROWTH = 1.5
_PATIENCE = 2
_LEAST_SLOPE_POINTS = 3


class Score(NamedTuple):
    objective: float
    penalty: float

    @classmethod
    def of(cls, fit: Fit, network: Network) -> "Score":
        count, statistics = fit.n_clusters, fit.statistics
        penalty = (count * network.n_columns + count - 1) * math.log(network.n_nodes) / 2
        if network.neighbors and network.n_columns:
            # A kNN graph is a function of the features, so it is no further evidence.
            return cls(Model.estimate(statistics).feature_objective(statistics), penalty)
        blocks = network.n_layers * count * (count + 1) / 2
        penalty += blocks * math.log(max(network.graph.n_entries / 2, 2)) / 2
        return cls(fit.objective, penalty)

    def at(self, factor: float = 1.0) -> float:
        """Return the objective less this multiple of the penalty."""
        return self.objective - factor * self.penalty


def best_count(
    score: Callable[[int], float], limit: int, glance: Callable[[int], float] | None = None
) -> dict[int, float]:
    """Return the score of each count tried: by growing steps, and then closing in on the best.

    Scores can fall before they rise, as when clusters lie on a grid. So before the steps end,
    `glance`, a cheap lower bound, says whether one of those left would do better.
    """
    steps, scores = [1], {}
    while steps[-1] < limit:
        steps.append(min(max(steps[-1] + 1, int(steps[-1] * _GROWTH)), limit))
    while steps:
        count, *steps = steps
        scores[count] = score(count)
        best = max(scores, key=scores.__getitem__)
        if sum(tried > best for tried in scores) >= _PATIENCE:
            steps = list(dropwhile(partial(_is_no_better, glance, scores[best]), steps))
    while True:
        best = max(sorted(scores), key=scores.__getitem__)
        below = max((tried for tried in scores if tried < best), default=best)
        above = min((tried for tried in scores if tried > best), default=best)
        farther = below if best - below >= above - best else above
        if abs(farther - best) <= 1:
            break
        scores[(best + farther) // 2] = score((best + farther) // 2)
    return dict(sorted(scores.items()))


def _is_no_better(glance: Callable[[int], float] | None, best: float, count: int) -> bool:
    return glance is None or glance(count) <= best


def elbow(scores: dict[int, Score]) -> tuple[int, float] | None:
    """Return the best count under a penalty that the data calibrate, and its factor, if any.

    This is the slope heuristic. Where the model does not hold, every further cluster gains about
    the same for each parameter. The larger counts show that rate, and twice it is the penalty.
    """
    larger = [score for count, score in scores.items() if 2 * count >= max(scores)]
    if len(larger) < _LEAST_SLOPE_POINTS:
        return None
    objectives, penalties = np.transpose(larger)
    factor = max(2 * float(np.polyfit(penalties, objectives, 1)[0]), 1.0)
    best = max(sorted(scores), key=lambda count: scores[count].at(factor))
    return (best, factor) if 1 < best < max(scores) else None
