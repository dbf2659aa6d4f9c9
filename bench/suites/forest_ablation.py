"""What each of the forest's fitted constants is worth."""

import scaleclust as sc
from bench.real_suite import report_ablation
from scaleclust.engines.forest import clouds, defaults

VALUES = {
    "SHARPNESS": (1, 4),
    "TEMPERING": (0, 32),
    "PRIOR_REACH": (2, 4),
    "CONCENTRATION": (1, 3),
    "CLOUD_ENERGY": (0.6, 0.9),
}


def report() -> None:
    print("\nForest ablation")
    report_ablation(
        sc.BayesianSpanningForest, defaults, VALUES, clouds.cube_coefficient.cache_clear
    )
