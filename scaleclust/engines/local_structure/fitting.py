"""A fit, from the input rows and any labels to what the result stores."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, spans
from scaleclust.core.errors import ParameterError, ScaleclustWarning
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.local_structure.classes import Classes, encode
from scaleclust.engines.local_structure.coverage import covered
from scaleclust.engines.local_structure.labelling import Posterior, label, point_set
from scaleclust.engines.local_structure.layout import MOST_CLASSES, block_size
from scaleclust.engines.local_structure.modes import Learner, Learnt
from scaleclust.engines.local_structure.parameters import StructureParameters
from scaleclust.engines.local_structure.pilot import Census
from scaleclust.engines.local_structure.prediction import stored_predictor
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.runtime import Blocks, Rows, Runtime
from scaleclust.storage.columns import read_labels


def cluster(
    runtime: Runtime, rows: Rows, settings: StructureParameters, wanted: int | None, graph: Any
) -> Clustering:
    """Fit with no labels."""
    learner = _learner(runtime, rows, settings, wanted or settings.max_clusters, None, graph)
    if (wanted or 1) > (n_nodes := learner.points.graph.n_nodes):
        raise ParameterError(
            f"n_clusters is {wanted}, but there are {n_nodes} distinct row(s) "
            f"(n_samples={rows.n_rows}). Ask for fewer."
        )
    learnt = _learnt(runtime, "model", learner.from_no_labels, wanted, settings.max_clusters)
    posterior = label(learner.points, learnt.model)
    with runtime.stage("labels"):
        winners = posterior.winners(runtime)
        if not np.bincount(winners[0], minlength=posterior.n_classes).all():
            posterior = _with_every_class(runtime, posterior)
            winners = posterior.winners(runtime)
        classes = Classes(np.arange(posterior.n_classes))
        result = Clustering(
            labels=covered(*winners, settings.coverage),
            confidence=winners[1],
            row_arrays=posterior.top_few(runtime, classes.ids),
            diagnostics={"mode": "no labels"} | posterior.diagnostics,
        )
    return _with_model(result, learner, classes, learnt, learnt, winners[0])


def classify(
    runtime: Runtime, rows: Rows, settings: StructureParameters, y: Any, graph: Any
) -> Clustering:
    """Fit with labels for some rows or for all."""
    classes, given = encode(read_labels(y, rows.n_rows))
    learner = _learner(runtime, rows, settings, len(classes.values), given, graph)
    known, graph = learner.census.known, learner.points.graph
    if len(classes.values) > 1 and (known < 0).any():
        return _complete(learner, classes, given, settings.coverage)
    learnt = _learnt(runtime, "model", learner.from_example, np.maximum(known, 0))
    codes = np.where(given >= 0, given, np.maximum(known, 0)[graph.node_of_row])
    ids, sure = classes.stored(codes), np.ones(rows.n_rows, np.float32)
    result = Clustering(
        labels=codes.astype(np.int32, copy=False),
        confidence=sure,
        row_arrays={"top_labels": ids[:, None], "top_probabilities": sure[:, None]},
        diagnostics={"mode": "example"},
    )
    return _with_model(result, learner, classes, learnt, learnt, codes)


def _complete(learner: Learner, classes: Classes, given: Array, coverage: float) -> Clustering:
    runtime = learner.points.runtime
    learnt = predictor = _learnt(runtime, "model", learner.from_few_labels)
    posterior = label(learner.points, learnt.model)
    with runtime.stage("labels"):
        codes, confidence = posterior.winners(runtime)
        # Identical rows are one node, and yet each keeps the label that it was given.
        is_open, labels = given < 0, given.copy()
        labels[is_open] = covered(codes[is_open], confidence[is_open], coverage)
        result = Clustering(
            labels=labels.astype(np.int32, copy=False),
            confidence=confidence,
            row_arrays=posterior.top_few(runtime, classes.ids) | {"is_given": ~is_open},
            diagnostics={"mode": "few labels"} | posterior.diagnostics,
        )
    if learnt.uses_position:
        # Position served this point set. Whether it would serve another is a second question.
        of_nodes = codes[learner.points.graph.first_rows()]
        predictor = _learnt(runtime, "predictor", learner.from_example, of_nodes)
    return _with_model(result, learner, classes, learnt, predictor, codes)


def _learnt(runtime: Runtime, name: str, learn: Callable[..., Learnt], *arguments: Any) -> Learnt:
    with runtime.stage("learn"):
        return runtime.checkpoint(name, lambda: learn(*arguments))


def _learner(
    runtime: Runtime,
    rows: Rows,
    settings: StructureParameters,
    n_classes: int,
    given: Array | None,
    graph: Any,
) -> Learner:
    descriptor = settings.descriptor(rows.n_rows, rows.n_columns)
    # A job that cannot fit is refused before the neighbour search is paid for.
    if n_classes <= MOST_CLASSES:
        block_size(runtime, descriptor, n_classes, 4 * rows.values_per_row)
    elif settings.structure_weight:
        raise ParameterError(
            f"Structure can be learnt for up to {MOST_CLASSES} classes, and there are "
            f"{n_classes:,}. Leave structure_weight unset, to label by position."
        )
    points = point_set(runtime, rows, settings, graph)
    census = Census(_labels_of_nodes(points.graph, given), n_classes)
    return Learner(points, census, settings.structure_weight, settings.seed)


def _labels_of_nodes(graph: NeighborGraph, given: Array | None) -> Array:
    """Give each node the label of its first labelled row."""
    known = np.full(graph.n_nodes, -1, np.int32)
    if given is not None:
        backwards = np.flatnonzero(given >= 0)[::-1]
        known[graph.node_of_row[backwards]] = given[backwards]
    return known


def _with_model(
    result: Clustering,
    learner: Learner,
    classes: Classes,
    learnt: Learnt,
    predictor: Learnt,
    codes: Array,
) -> Clustering:
    points, stored = learner.points, predictor.model
    if stored.structure is not None:
        with points.runtime.stage("learn"):
            stored = stored._replace(usual=learner.usual(codes[points.graph.first_rows()]))
    arrays, model = stored_predictor(points, stored, codes, result.confidence)
    if learnt.curve is not None:
        arrays |= {f"curve_{name}": values for name, values in learnt.curve._asdict().items()}
    summary = {
        "structure_weight": learnt.weight,
        "predicts_by": "structure" if predictor.weight else "position",
        "graph": points.graph.diagnostics,
    }
    return replace(
        result,
        arrays=arrays,
        model=model | classes.model(),
        n_labels=len(classes.values),
        is_pointwise=False,
        diagnostics=learnt.diagnostics | result.diagnostics | summary,
    )


def _with_every_class(runtime: Runtime, posterior: Posterior) -> Posterior:
    """Give each class that won no node one of the least certain nodes."""
    codes, confidence = replace(posterior, node_of_row=None).winners(runtime)
    missing = np.setdiff1d(np.arange(posterior.n_classes), codes)
    warnings.warn(
        f"The data support only {posterior.n_classes - len(missing)} of the "
        f"{posterior.n_classes} clusters. Each other holds one doubtful point. Ask for fewer.",
        ScaleclustWarning,
        stacklevel=2,
    )
    confidence[np.unique(codes, return_index=True)[1]] = np.inf
    nodes = np.argsort(confidence, kind="stable")[: len(missing)]
    parts = Blocks(spans(posterior.bounds))
    return replace(posterior, blocks=posterior.blocks.apply(_hand_over, parts, nodes, missing))


def _hand_over(probabilities: Array, part: slice, nodes: Array, classes: Array) -> Array:
    here = (nodes >= part.start) & (nodes < part.stop)
    rows, probabilities = nodes[here] - part.start, probabilities.copy()
    probabilities[rows] *= 0.49
    probabilities[rows, classes[here]] += 0.51
    return probabilities
