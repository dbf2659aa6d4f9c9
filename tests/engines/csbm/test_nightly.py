"""From one night to the next: cluster ids, unfamiliar nodes, and jobs that are run again."""

import numpy as np
import pytest
from scipy import sparse

import scaleclust as sc
from scaleclust.core import events
from scaleclust.engines.csbm import embeddings, passes
from scaleclust.engines.csbm.selection import Score, elbow
from tests.oracles.csbm_planted import CASES, Planted, misplaced, symmetric, two_valued

with_and_without = pytest.mark.parametrize("features", [True, False], ids=["features", "alone"])


def night(sample, nodes, features, previous=None, **parameters):
    model = sc.ContextualSBM(**{"max_clusters": 5, "max_iter": 15} | parameters)
    X, graph = sample.X[nodes] if features else None, sample.graph[nodes][:, nodes]
    return model.fit(X, graph=graph, ids=nodes, previous=previous)


@pytest.mark.parametrize(("case", "features"), [("weak", True), ("assortative", False)])
def test_replacing_a_few_nodes_keeps_the_ids(case, features):
    sample = CASES[case].draw(3030, 0)
    monday = night(sample, np.arange(3000), features, n_clusters=4)
    nodes = np.random.default_rng(0).permutation(np.arange(30, 3030))
    tuesday = night(sample, nodes, features, monday, n_clusters=4, random_state=1)
    shared = nodes < 3000
    assert np.mean(tuesday.labels_[shared] == monday.labels_[nodes[shared]]) >= 0.99


@with_and_without
def test_a_planted_community_is_born(features):
    sample = symmetric(60, 4, 2).draw(1200, 0)
    monday = night(sample, np.flatnonzero(sample.y < 3), features)
    tuesday = night(sample, np.arange(1200), features, monday)
    assert (tuesday.changes_["born"], tuesday.changes_["gone"]) == ([3], [])
    assert tuesday.changes_["churn"] < 0.01
    assert np.mean(tuesday.labels_[sample.y == 3] == 3) > 0.98


def joined(first, second):
    """Four groups of the same nodes and features, of which two are one community in the graph."""
    rates = two_valued(60, 4)
    rates[np.ix_([first, second], [first, second])] = 32
    return Planted(rates, np.zeros((4, 2))).draw(1200, 0)


@with_and_without
def test_a_community_splits_and_merges_again(features):
    whole, parted = joined(0, 1), Planted(two_valued(60, 4), np.zeros((4, 2))).draw(1200, 0)
    nodes, monday = np.arange(1200), night(whole, np.arange(1200), features)
    both = int(np.median(monday.labels_[whole.y < 2]))
    tuesday = night(parted, nodes, features, monday)
    assert tuesday.changes_["split"] == [{"from": both, "into": [both, 3]}]
    assert misplaced(parted.y, tuesday.labels_) < 0.01
    wednesday = night(whole, nodes, features, tuesday)
    assert [merge["from"] for merge in wednesday.changes_["merged"]] == [[both, 3]]
    assert np.mean((wednesday.labels_ == monday.labels_)[whole.y >= 2]) > 0.99


def test_a_split_and_a_merge_are_followed_with_the_number_given():
    nodes, later = np.arange(1200), joined(2, 3)
    monday = night(joined(0, 1), nodes, False, n_clusters=3)
    tuesday = night(later, nodes, False, monday, n_clusters=3)
    assert misplaced(np.minimum(later.y, 2), tuesday.labels_) < 0.02


def test_unfamiliar_features_get_low_confidence(sample, model, tmp_path):
    model.save(tmp_path / "model")
    new, loaded = CASES["assortative"].draw(2000, 1), sc.load(tmp_path / "model")
    X = new.X.copy()
    X[:50] += 8
    for graph, usual in ((None, 0.8), (new.graph, 0.95)):
        confidence = loaded.predict_with_confidence(X, graph=graph)[1]
        assert confidence[:50].max() < 0.05
        assert np.median(confidence[50:]) > usual


@pytest.mark.parametrize("count", [4, 18])
def test_unfamiliar_edges_get_low_confidence(count):
    planted = symmetric(25 * count, 1, 0, count)
    old, new = planted.draw(1800, 0), planted.draw(1800, 1)
    model = sc.ContextualSBM().fit(None, graph=old.graph, init_labels=old.y)
    spam = np.c_[np.repeat(np.arange(5), 80), np.random.default_rng(0).integers(1800, size=400)]
    confidence = model.predict_with_confidence(None, graph=np.r_[new.edges, spam])[1]
    assert confidence[:5].max() < 0.05
    assert np.mean(confidence[5:] > 0.9) > 0.9


@pytest.fixture(scope="module")
def texts():
    sample, rng = symmetric(12, 2, 0).draw(900, 0), np.random.default_rng(0)
    words = rng.poisson(20 * rng.dirichlet(np.full(300, 0.3), 4)[sample.y]).astype(np.float32)
    return np.c_[words, np.zeros((900, 40), np.float32)], sample.graph


def test_unknown_words_get_low_confidence(texts):
    words, graph = texts
    model = sc.ContextualSBM(n_clusters=4).fit(sparse.csr_array(words), graph=graph)
    foreign = words[:20].copy()
    foreign[:, 300:] = 1
    assert np.median(model.predict_with_confidence(words[:20])[1]) > 0.9
    assert model.predict_with_confidence(foreign)[1].max() < 0.05


def test_means_of_text_follow_the_preprocessing(texts):
    words, graph = texts[0][:, :30], texts[1]
    for pca in (5, 30):
        model = sc.ContextualSBM(n_clusters=4, features="text", pca=pca, init="spectral")
        rows = model.fit(words, graph=graph)._run.record.transform(words)
        np.testing.assert_allclose(model.means_[1], rows[model.labels_ == 1].mean(0), atol=1e-4)


def test_the_elbow_is_where_the_gains_halve_to_their_last_rate():
    counts = [1, 2, 3, 4, 6, 9, 13, 19, 24]
    bent = {k: Score(100 * min(k, 6) + 10 * k, 5 * k) for k in counts}
    assert elbow(bent) == (6, pytest.approx(4))
    assert elbow({k: Score(10 * k, 5 * k) for k in counts}) is None


def test_a_graph_with_detail_at_every_scale_gets_clusters_and_a_warning():
    rng = np.random.default_rng(0)
    # Three rings, in each of which nodes link to those nearby: any arc is a community.
    sources = np.repeat(np.arange(900), 12)
    targets = sources // 300 * 300 + (sources + rng.integers(1, 12, len(sources))) % 300
    X = 12 * np.eye(3)[np.arange(900) // 300] + rng.standard_normal((900, 3))
    with pytest.warns(sc.ScaleclustWarning, match="still rising at 13") as caught:
        model = sc.ContextualSBM(max_clusters=13, max_iter=5).fit(X, graph=np.c_[sources, targets])
    assert 3 <= model.n_clusters_ < 13
    assert f"after {model.n_clusters_}," in str(caught[0].message)
    assert len(set(zip(np.arange(900) // 300, model.labels_, strict=True))) == model.n_clusters_


class KilledError(Exception):
    pass


def attempt(fit, monkeypatch, most=np.inf):
    """Return the fit, or None if it is killed after so many passes, with the passes and notes."""
    calls, seen = [], []

    def counted(function):
        def call(*arguments, **options):
            if len(calls) >= most:
                raise KilledError
            calls.append(function)
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch, events.listening(seen.append):
        patch.setattr(passes.Partition, "statistics", counted(passes.Partition.statistics))
        patch.setattr(embeddings, "_products", counted(embeddings._products))
        try:
            model = fit()
        except KilledError:
            model = None
    return model, len(calls), [event.note for event in seen if event.note]


@pytest.mark.parametrize(
    ("case", "parameters"),
    [("weak", {"n_clusters": 4}), ("weighted", {"n_clusters": 18}), ("strong", {})],
)
def test_a_killed_job_goes_on_to_the_same_bits(case, parameters, monkeypatch, tmp_path):
    sample = CASES[case].draw(600, 0)
    monkeypatch.setattr(embeddings, "_MOST_STEPS", 4)

    def fit():
        model = sc.ContextualSBM(max_iter=3, max_clusters=5, **parameters)
        return model.fit(sample.X, graph=sample.graph)

    expected, total, _ = attempt(fit, monkeypatch)
    found, attempts = None, 0
    with sc.resources(scratch=tmp_path, checkpoint_seconds=0):
        # No attempt has time for more than a fraction, so only one that resumes can finish.
        while found is None and (attempts := attempts + 1) < 12:
            found, _, notes = attempt(fit, monkeypatch, total // 7 + 1)
    assert attempts > 4
    assert "resumed from the adjacency checkpoint" in notes
    for name in ("labels_", "confidence_", "objective_", "connectivity_"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert found.diagnostics_ == expected.diagnostics_
    assert not list(tmp_path.glob("*checkpoints*"))


@pytest.mark.parametrize("change", ["edge", "weight"])
def test_a_changed_graph_reuses_no_checkpoint(change, monkeypatch, tmp_path):
    sample = CASES["strong"].draw(600, 0)
    edges = np.c_[sample.edges, sample.weights]

    def fit():
        return sc.ContextualSBM(n_clusters=4).fit(None, graph=edges)

    with sc.resources(scratch=tmp_path, checkpoint_seconds=0):
        attempt(fit, monkeypatch, 3)
        assert attempt(fit, monkeypatch, 1)[2]
        edges[0, 2 if change == "weight" else 1] += 1
        assert attempt(fit, monkeypatch)[2] == []
