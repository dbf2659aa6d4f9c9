import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scaleclust.core.arrays import spans
from scaleclust.graphs.adjacency import GlobalAdjacency, symmetrise
from scaleclust.graphs.kernels import Edges
from scaleclust.kernels.tally import TopFew
from scaleclust.runtime import Blocks, Runtime


@given(
    seed=st.integers(0, 10**6),
    n_edges=st.integers(0, 200),
    cuts=st.sets(st.integers(1, 19), max_size=4),
    repeats=st.sampled_from(["add", "largest"]),
    aligned=st.booleans(),
)
def test_symmetrise_equals_a_dense_matrix(seed, n_edges, cuts, repeats, aligned):
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(20, size=(2, n_edges), dtype=np.int32)
    weights = rng.random(n_edges, np.float32)
    bounds = np.array([0, *sorted(cuts), 20])
    if aligned:
        parts = [(sources >= span.start) & (sources < span.stop) for span in spans(bounds)]
    else:
        parts = np.array_split(np.arange(n_edges), 3)
    edges = Blocks(Edges(sources[part], targets[part], weights[part]) for part in parts)

    expected = np.zeros((20, 20))
    combine = np.add if repeats == "add" else np.maximum
    combine.at(expected, (sources, targets), weights)
    expected = combine(expected, expected.T) * (1 - np.eye(20))

    with Runtime.start("test") as runtime:
        adjacency = symmetrise(runtime, edges, bounds, n_edges, repeats=repeats, aligned=aligned)
        np.testing.assert_allclose(adjacency.multiply(runtime, np.eye(20)), expected, rtol=1e-6)
    np.testing.assert_allclose(adjacency.degrees, expected.sum(axis=1), rtol=1e-6)
    assert adjacency.entries.sum() == np.count_nonzero(expected)


def test_a_hub_with_repeated_edges():
    leaves = np.tile(np.arange(1, 9000, dtype=np.int32), 2)
    edges = Blocks([Edges(np.zeros_like(leaves), leaves, np.ones(len(leaves), np.float32))])
    with Runtime.start("test") as runtime:
        adjacency = symmetrise(
            runtime, edges, np.array([0, 4099, 9000]), len(leaves), repeats="add"
        )
    assert adjacency.entries.sum() == 2 * 8999
    np.testing.assert_array_equal(adjacency.degrees, [2 * 8999] + [2] * 8999)


def test_every_task_sees_every_nodes_values(client, monkeypatch):
    monkeypatch.setattr("scaleclust.graphs.adjacency._SENT_WITH_TASKS_BYTES", 0)
    monkeypatch.setattr("scaleclust.graphs.adjacency._PIECE_NODES", 8)
    graph = GlobalAdjacency(Blocks([None] * 2), np.array([0, 5, 20]), 0, (1.0, 1.0))
    numbers = np.arange(40).reshape(20, 2)
    with Runtime.start("test") as runtime:
        for values in (numbers, TopFew(numbers, numbers / 2)):
            seen = runtime.map(np.asarray, graph.everywhere(runtime, values))
            np.testing.assert_array_equal(seen, [values, values])
