import pytest

from scaleclust.engines import ENGINES


@pytest.fixture(params=ENGINES, scope="module")
def engine(request):
    """Each registered engine's name: registering an engine is all it takes to join the suite."""
    return request.param


@pytest.fixture(scope="module")
def make(engine):
    return lambda **parameters: ENGINES[engine].estimator()(**{"n_clusters": 3} | parameters)


@pytest.fixture(scope="module")
def fitted(make, blobs):
    return make().fit(blobs[0])
