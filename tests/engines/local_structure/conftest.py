import pytest

import scaleclust as sc
from bench.textures import manifolds


@pytest.fixture(scope="session")
def example():
    return manifolds(2, seed=100)


@pytest.fixture(scope="session")
def trained(example):
    return sc.LocalStructure().fit(*example)


@pytest.fixture(scope="session")
def scene():
    """Another point set, small enough to label many times and large enough for several shards."""
    X, y = manifolds(2, seed=1)
    half = X[:, 0] < 10
    return X[half], y[half]
