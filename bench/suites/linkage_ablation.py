"""What each of linkage's fitted constants is worth."""

from functools import partial

import scaleclust as sc
from bench.real_suite import report_ablation
from scaleclust.engines.linkage import defaults

VALUES = {
    "PERCOLATION": (0.4, 1.6),
    "LARGE_LUMP": (200, 20_000),
    "LEAST_THRESHOLD": (0.25, 1),
    "APART_POWER": (1, 8),
    "LOSS_POWER": (1, 4),
}


def report() -> None:
    print("\nLinkage ablation, with assign_noise")
    report_ablation(partial(sc.RobustSingleLinkage, assign_noise=True), defaults, VALUES)
