"""The registry of engines. The commands, job files and contract tests all follow it."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from scaleclust.engines.base import Engine


class Entry(NamedTuple):
    package: str
    class_name: str
    summary: str

    @property
    def module(self) -> str:
        return f"{__name__}.{self.package}.estimator"

    def estimator(self) -> "type[Engine]":
        """Import the class. That is put off because scikit-learn takes a second to import."""
        return getattr(importlib.import_module(self.module), self.class_name)


ENGINES = {
    "forest": Entry("forest", "BayesianSpanningForest", "Bayesian spanning forest."),
    "linkage": Entry("linkage", "RobustSingleLinkage", "Robust single linkage: a density tree."),
    "mixture": Entry("mixture", "GaussianMixture", "Gaussian mixture, chosen by BIC."),
    "csbm": Entry("csbm", "ContextualSBM", "Contextual block model: a graph with features."),
    "local-structure": Entry("local_structure", "LocalStructure", "Classes by their local shape."),
}
