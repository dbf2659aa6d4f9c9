"""The stored model, and what it makes of another point set."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, block_bounds, even_bounds, stack
from scaleclust.core.errors import InputError, ScaleclustWarning
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.local_structure.classes import Classes
from scaleclust.engines.local_structure.familiarity import Usual
from scaleclust.engines.local_structure.labelling import (
    Model,
    PointSet,
    Posterior,
    label,
    point_set,
)
from scaleclust.engines.local_structure.parameters import StructureParameters
from scaleclust.engines.local_structure.position import Votes, ballot_of
from scaleclust.engines.local_structure.structure import Calibration, Structure
from scaleclust.neighbors.duplicates import require_defined
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.reference import Reference, vote_and_familiarity, wary
from scaleclust.runtime import Blocks, Gather, Keep, Rows, Runtime
from scaleclust.runtime.outputs import BlockArray

_SAMPLED_RADII = 4096
_USUAL_RADII = (0.01, 0.99)
_MOST_UNUSUAL = 0.25
"""A tolerance: the share of a point set that may lie on either side of the usual radii."""


def stored_predictor(
    points: PointSet, model: Model, codes: Array, confidence: Array
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the arrays and values of a model: its structure, or else labelled reference rows."""
    runtime, rows, graph, _, _ = points
    if model.structure is not None:
        described = {"metric": graph.metric, "calibration_power": model.calibration.power}
        if not model.structure.descriptor.scale_invariant:
            described["radii"] = np.quantile(_radii(points), _USUAL_RADII).tolist()
        arrays = model.structure.arrays() | {"calibration_bias": model.calibration.bias}
        arrays |= model.usual.arrays() if model.usual else {}
        return arrays, {"structure": model.structure.model() | described}
    first = graph.first_rows()
    reference = Reference.choose(runtime, rows, graph, codes[first], confidence[first])
    votes = {"codes": codes, "confidence": confidence}
    arrays = {f"reference_{name}": values[reference.numbers] for name, values in votes.items()}
    agreeing = graph.node_of_row[codes == codes[first][graph.node_of_row]]
    is_repeated = np.bincount(agreeing, minlength=graph.n_nodes) > 1
    arrays["reference_is_repeated"] = is_repeated[graph.node_of_row[reference.numbers]]
    return reference.arrays() | arrays, reference.model()


def predict(
    runtime: Runtime, rows: Rows, settings: StructureParameters, fitted: Clustering, graph: Any
) -> Posterior:
    n_classes = len(fitted.model["classes"])
    if "structure" not in fitted.model:
        return _by_position(runtime, rows, fitted, n_classes)
    described = fitted.model["structure"]
    structure = Structure.restore(fitted.arrays, described)
    size = structure.descriptor.size
    settings = replace(settings, metric=described["metric"], n_neighbors=size - 1)
    points = point_set(runtime, rows, settings, graph)
    if points.graph.n_nodes < size:
        raise InputError(
            f"This model tells classes by the shape of {size} neighbouring points, but X has "
            f"{points.graph.n_nodes} distinct row(s). Give the whole point set at once."
        )
    if "radii" in described:
        _warn_of_other_spacing(_radii(points), *described["radii"])
    calibration = Calibration(described["calibration_power"], fitted.arrays["calibration_bias"])
    usual = Usual.restore(fitted.arrays)
    return label(points, Model(n_classes, structure, calibration, usual=usual))


def _radii(points: PointSet) -> Array:
    """Return the radii of an even sample of the neighbourhoods."""
    runtime, _, graph, descriptor, _ = points
    step = graph.n_nodes // _SAMPLED_RADII + 1
    return stack(runtime.map(_distances_at, graph.lists, step, descriptor.size - 2))


def _distances_at(lists: Lists, step: int, rank: int) -> Array:
    return lists.distances[::step, rank].copy()


def _warn_of_other_spacing(radii: Array, least: float, most: float) -> None:
    """A thinly sampled curve passes for ordinary noise, so only the whole set shows the fault."""
    for side, share in (("wider", np.mean(radii > most)), ("narrower", np.mean(radii < least))):
        if share > _MOST_UNUSUAL:
            warnings.warn(
                f"{share:.0%} of the neighbourhoods are {side} than nearly all that the model "
                "learnt from, so the labels may be wrong. Fit on points of the same density and "
                "units, or set scale_invariant=True.",
                ScaleclustWarning,
                stacklevel=2,
            )


def _by_position(runtime: Runtime, rows: Rows, fitted: Clustering, n_classes: int) -> Posterior:
    with runtime.stage("predict", rows.n_rows):
        reference = Reference.restore(fitted.arrays, fitted.model, rows.n_columns)
        votes = Votes(fitted.arrays["reference_codes"], fitted.arrays["reference_confidence"])
        require_defined(runtime, rows, reference.space.metric)
        ballot = wary(ballot_of(reference.rows, reference.space, votes, _abstainers(fitted)))
        into = (Keep(8 * rows.n_rows), Gather())
        blocks, familiarity = runtime.run(vote_and_familiarity, rows.blocks, ballot, into=into)
    posterior = _in_small_blocks(blocks, rows.bounds, n_classes, _vote_shares)
    return replace(posterior, familiarity=stack(familiarity))


def _abstainers(fitted: Clustering) -> Array | None:
    """A row that voted on itself would only repeat the label that it was given.

    It still votes if a copy of it had that label too, or if its class has no other voter.
    """
    if fitted.diagnostics["mode"] == "no labels":
        return None
    codes = fitted.arrays["reference_codes"]
    is_repeated = fitted.arrays.get("reference_is_repeated", np.zeros(len(codes), bool))
    return ~is_repeated & (np.bincount(codes)[codes] > 1)


def recall(fitted: Clustering) -> Posterior:
    """Return the posterior of the fit itself. Classes beyond the top few share what is left."""
    classes = Classes(np.array(fitted.model["classes"]))
    top = [fitted.row_arrays[name] for name in ("top_labels", "top_probabilities")]
    if isinstance(top[0], BlockArray):
        bounds, (ids, shares) = top[0].bounds, (part.blocks for part in top)
    else:
        bounds = block_bounds(len(top[0]), top[0].shape[1])
        ids, shares = (Blocks.split(part, bounds) for part in top)
    blocks = ids.apply(_decoded, shares, classes)
    return _in_small_blocks(blocks, bounds, len(classes.values), _filled_in)


def _in_small_blocks(blocks: Blocks, bounds: Array, n_classes: int, expand: Any) -> Posterior:
    """Expand a few values a row into all classes, in blocks of bounded size."""
    size = min(int(bounds[1]), int(block_bounds(2**31, n_classes)[1]))
    small = even_bounds(int(bounds[-1]), size)
    blocks, parts = blocks.within(bounds, small)
    return Posterior(blocks.apply(expand, parts, n_classes), small, n_classes)


def _vote_shares(votes: tuple[Array, Array], part: slice, n_classes: int) -> Array:
    return Votes(votes[0][part], votes[1][part]).probabilities(n_classes)


def _decoded(ids: Array, shares: Array, classes: Classes) -> tuple[Array, Array]:
    # An unused slot points at the first, which is filled in last.
    codes = np.searchsorted(classes.ids, np.where(ids == -1, ids[:, :1], ids))
    return codes, shares


def _filled_in(top: tuple[Array, Array], part: slice, n_classes: int) -> Array:
    codes, shares = top[0][part], top[1][part]
    rest = (1 - shares.sum(axis=1, keepdims=True)) / max(n_classes - shares.shape[1], 1)
    probabilities = np.repeat(np.clip(rest, 0, shares[:, -1:]), n_classes, axis=1)
    for slot in reversed(range(shares.shape[1])):
        probabilities[np.arange(len(codes)), codes[:, slot]] = shares[:, slot]
    return probabilities
