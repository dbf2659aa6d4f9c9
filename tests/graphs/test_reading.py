import shutil

import numpy as np
import pytest
import zarr
from scipy import sparse

import scaleclust as sc
from scaleclust.graphs.reading import ScannedEdges
from scaleclust.runtime import Runtime

N = 40


def read(graph, n_nodes=None, bounds=None):
    with Runtime.start("test") as runtime:
        adjacency = ScannedEdges.read(runtime, graph, n_nodes).in_rows(runtime, bounds)
        blocks = [
            sparse.csr_array(block[::-1], shape=(len(block.indptr) - 1, adjacency.n_nodes))
            for block in adjacency.blocks
        ]
    matrix = sparse.vstack(blocks)
    assert matrix.nnz == adjacency.n_entries
    return matrix, adjacency


@pytest.fixture
def edges():
    """Unsorted and signed, with repeats, loops and zero weights."""
    rng = np.random.default_rng(0)
    return np.column_stack([rng.integers(N, size=(400, 2)), rng.integers(-3, 4, 400)])


@pytest.fixture
def expected(edges):
    matrix = np.zeros((N, N))
    for i, j, weight in edges:
        if i != j and (abs(weight), weight) > (abs(matrix[i, j]), matrix[i, j]):
            matrix[i, j] = matrix[j, i] = weight
    return matrix


@pytest.fixture
def to_group(tmp_path):
    def write(attributes=None, **arrays):
        group = zarr.open_group(tmp_path / "cells.zarr").create_group("obsp/connectivities")
        group.attrs.update(attributes or {})
        for name, values in arrays.items():
            group.create_array(name, data=np.asarray(values), chunks=(37, *np.shape(values)[1:]))
        return tmp_path / "cells.zarr/obsp/connectivities"

    return write


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("scaleclust.storage.edge_sources._PART_EDGES", 100)


def csr_arrays(matrix):
    matrix = sparse.csr_array(matrix)
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


FORMS = {
    "table": lambda e, m, array, group: e,
    "float table in Zarr": lambda e, m, array, group: array(e.astype(float), chunks=(33, 1)),
    "ends": lambda e, m, array, group: group(sources=e[:, 0], targets=e[:, 1], weights=e[:, 2]),
    "edges": lambda e, m, array, group: group(edges=e[:, :2].astype("u8"), weights=e[:, 2]),
    "symmetric": lambda e, m, array, group: sparse.csc_matrix(m),
    "triangle": lambda e, m, array, group: sparse.triu(sparse.coo_array(m)),
    "dense": lambda e, m, array, group: m,
    "dense in Zarr": lambda e, m, array, group: array(np.tril(m)),
    "CSR arrays": lambda e, m, array, group: group(**csr_arrays(np.triu(m))),
    "AnnData": lambda e, m, array, group: group({"shape": [N, N]}, **csr_arrays(m)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(form, edges, expected, to_zarr, to_group):
    graph = FORMS[form](edges, expected, to_zarr, to_group)
    matrix, adjacency = read(graph, bounds=np.array([0, 7, 8, N]))
    np.testing.assert_array_equal(matrix.toarray(), expected)
    assert adjacency.weight_range == (-3, 3)


@pytest.mark.parametrize("form", ["table", "ends", "symmetric", "AnnData"])
def test_workers_read_a_graph(form, edges, expected, to_zarr, to_group, client):
    matrix, _ = read(FORMS[form](edges, expected, to_zarr, to_group), bounds=np.array([0, 9, N]))
    np.testing.assert_array_equal(matrix.toarray(), expected)


def test_edges_may_be_columns_and_have_no_weights():
    matrix, _ = read(np.array([[0, 1, 1, 3], [1, 0, 2, 3]]))
    np.testing.assert_array_equal(np.argwhere(matrix), [[0, 1], [1, 0], [1, 2], [2, 1]])
    assert matrix.shape == (4, 4)
    assert set(matrix.data) == {1}


def test_the_size_comes_from_the_features_or_an_attribute(to_group):
    assert read([[0, 1]], 5)[0].shape == (5, 5)
    assert read(np.empty((0, 2), int), 5)[0].nnz == 0
    assert read(to_group({"n_nodes": 6}, edges=[[0, 1]]))[0].shape == (6, 6)


def test_unequal_mirror_weights_are_not_taken_for_symmetry():
    np.testing.assert_array_equal(read(sparse.csr_array([[0, 1], [2, 0]]))[0].data, [2, 2])


def test_a_crowded_block_is_cut(monkeypatch):
    monkeypatch.setattr("scaleclust.graphs.reading._BLOCK_ENTRIES", 3000)
    path = sparse.eye_array(4000, k=1)
    matrix, adjacency = read(path)
    assert len(adjacency.blocks) > 1
    assert (matrix != path + path.T).nnz == 0


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([[0, 5]], "node 5, which is out of range"),
        ([[0, 2**40]], "out of range"),
        ([[-1, 2]], "node -1"),
        ([[0.5, 2]], "whole numbers"),
        ([[np.nan, 2]], "whole numbers"),
        ([[0, 1, np.inf]], "weight inf on the edge from node 0 to 1"),
        ([[0, 1, 1e300]], "finite in float32"),
        ([["a", "b"]], "not real numbers"),
        ([[0, 1], [2]], "not an array of numbers"),
        (np.zeros((5, 4)), r"shape \(5, 4\)"),
        (sparse.eye_array(5, 6), r"shape \(5, 6\)"),
        (sparse.eye_array(6), "6 nodes, but the features have 5"),
    ],
)
def test_a_bad_graph_is_named(graph, message):
    with pytest.raises(sc.InputError, match=message):
        read(graph, 5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"indptr": [0, 2, 1], "indices": [1, 1]}, "indptr must rise"),
        ({"indptr": [0, 1, 2], "indices": [1, 2]}, "out of range"),
        ({"sources": [1, 2], "targets": [1]}, r"targets of shape \(1,\)"),
        ({"X": [1]}, "group of X, not a graph"),
    ],
)
def test_a_bad_group_is_named(arrays, message, to_group):
    with pytest.raises(sc.InputError, match=message):
        read(to_group(**arrays))


def test_a_missing_chunk_is_not_read_as_node_zero(edges, to_group):
    path = to_group(edges=edges)
    shutil.rmtree(path / "edges/c/2")
    with pytest.raises(sc.InputError, match=r"missing 1 chunk.* rows 74 to 110"):
        read(path)
