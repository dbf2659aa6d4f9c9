"""Distributed clustering on Dask and Zarr."""

import importlib
from typing import TYPE_CHECKING, Any

from scaleclust.core import events
from scaleclust.core.errors import (
    CorruptDataError,
    GateError,
    InputError,
    OutputError,
    ParameterError,
    ResourceError,
    ScaleclustError,
    ScaleclustWarning,
)
from scaleclust.core.version import __version__
from scaleclust.engines import ENGINES
from scaleclust.telemetry import prometheus

if TYPE_CHECKING:
    from scaleclust.engines.csbm.estimator import ContextualSBM
    from scaleclust.engines.forest.estimator import BayesianSpanningForest
    from scaleclust.engines.forest.literal import SpanningForestPosterior
    from scaleclust.engines.linkage.distortion import merge_distortion
    from scaleclust.engines.linkage.estimator import RobustSingleLinkage
    from scaleclust.engines.linkage.sampling import sample_until_stable
    from scaleclust.engines.loading import load
    from scaleclust.engines.local_structure.estimator import LocalStructure
    from scaleclust.engines.mixture.estimator import GaussianMixture
    from scaleclust.jobs.compare import compare
    from scaleclust.neighbors.build import knn_graph
    from scaleclust.neighbors.graph import NeighborGraph
    from scaleclust.runtime.inputs import open_rows
    from scaleclust.runtime.settings import resources
    from scaleclust.service.client import ServiceClient
    from scaleclust.telemetry.progress import show_progress

__all__ = [
    "BayesianSpanningForest",
    "ContextualSBM",
    "CorruptDataError",
    "GateError",
    "GaussianMixture",
    "InputError",
    "LocalStructure",
    "NeighborGraph",
    "OutputError",
    "ParameterError",
    "ResourceError",
    "RobustSingleLinkage",
    "ScaleclustError",
    "ScaleclustWarning",
    "ServiceClient",
    "SpanningForestPosterior",
    "__version__",
    "compare",
    "knn_graph",
    "load",
    "merge_distortion",
    "open_rows",
    "resources",
    "sample_until_stable",
    "show_progress",
]

# Imported on first use, so that the command line starts quickly.
_MODULES = {entry.class_name: entry.module for entry in ENGINES.values()} | {
    "NeighborGraph": "scaleclust.neighbors.graph",
    "SpanningForestPosterior": "scaleclust.engines.forest.literal",
    "ServiceClient": "scaleclust.service.client",
    "compare": "scaleclust.jobs.compare",
    "knn_graph": "scaleclust.neighbors.build",
    "load": "scaleclust.engines.loading",
    "merge_distortion": "scaleclust.engines.linkage.distortion",
    "open_rows": "scaleclust.runtime.inputs",
    "resources": "scaleclust.runtime.settings",
    "sample_until_stable": "scaleclust.engines.linkage.sampling",
    "show_progress": "scaleclust.telemetry.progress",
}

# Workers and the scheduler import this package too, which puts our series on their /metrics.
events.subscribe(prometheus.record)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
