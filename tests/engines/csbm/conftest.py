import pytest

import scaleclust as sc
from tests.oracles.csbm_planted import CASES


@pytest.fixture(scope="package")
def sample():
    """Four clusters, and enough nodes for three blocks."""
    return CASES["assortative"].draw(9000, 0)


@pytest.fixture(scope="package")
def model(sample):
    return sc.ContextualSBM(n_clusters=4).fit(sample.X, graph=sample.graph)
