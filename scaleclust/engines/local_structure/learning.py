"""Learning structure on a pilot: from an example, or by EM from few labels or none."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.local_structure.coherence import Survey
from scaleclust.engines.local_structure.likelihood import fit_likelihood, refined
from scaleclust.engines.local_structure.math_kernels import LANES
from scaleclust.engines.local_structure.pilot import Pilot
from scaleclust.engines.local_structure.propagation import Prior, Schedule, infer
from scaleclust.engines.local_structure.shape_kernels import Densities, tile_purities, weigh
from scaleclust.engines.local_structure.structure import Structure

EXAMPLE_WEIGHT, EM_WEIGHT = 4.0, 3.0
_ROUNDS = 10
_ROUND_TOLERANCE = 2e-3
_SHARPENING = 8
# Rounds within this share of the best coherence count as equal, and beyond the next as astray.
_AS_COHERENT, _ASTRAY = 0.97, 0.88


class Round(NamedTuple):
    """A model, and what it makes of the pilot."""

    structure: Structure
    beliefs: Array
    best_purity: Array
    """(neighbourhoods, classes): the purity of each one's best subset, before any propagation."""

    @property
    def labels(self) -> Array:
        return self.beliefs.argmax(axis=1)


class Lesson(NamedTuple):
    """All that EM needs beside its start."""

    pilot: Pilot
    survey: Survey
    schedule: Schedule
    weight: float


def learn_from_example(
    pilot: Pilot, labels: Array, n_classes: int, weight: float, rng: np.random.Generator
) -> Structure:
    """Learn from the subsets whose members all have a label."""
    inside = labels[pilot.in_class_members()]
    (usable,) = np.nonzero((inside >= 0).all(axis=1))
    tags, features = _tags(inside[usable], n_classes), pilot.features[:, usable]
    likelihood = fit_likelihood(features, _indicators(tags, n_classes))
    likelihood = refined(likelihood, features, tags, rng)
    return Structure(pilot.descriptor, likelihood, np.ones(n_classes, np.float32), weight)


def learn_by_em(lesson: Lesson, start: Array, known: Array, n_classes: int) -> Round:
    """Return the last round of EM that is as coherent as any.

    EM learns from its own labels, and so can drift into features that are mere noise. Those do not
    carry from a neighbourhood to the next, and so coherence falls.
    """
    chosen, best = None, 0.0
    for _, result in zip(range(_ROUNDS), em_rounds(lesson, start, known, n_classes), strict=False):
        coherence = lesson.survey.coherence(result.labels, n_classes)
        best = max(best, coherence)
        if chosen is None or coherence >= _AS_COHERENT * best:
            chosen = result
        elif coherence < _ASTRAY * best:
            break
    assert chosen is not None
    return chosen


def em_rounds(lesson: Lesson, start: Array, known: Array, n_classes: int) -> Iterator[Round]:
    """Alternate between fitting the likelihood to the labels and inferring the labels."""
    pilot, inside, prior = lesson.pilot, lesson.pilot.in_class_members(), Prior.given(known)
    schedule = lesson.schedule._replace(tolerance=max(lesson.schedule.tolerance, _ROUND_TOLERANCE))
    labels, standing = np.where(known >= 0, known, start), None
    while True:
        weights = _indicators(_tags(labels[inside], n_classes), n_classes)
        if standing is not None:
            _favour_best_subsets(weights, standing)
        likelihood = fit_likelihood(pilot.features, weights)
        structure, table, best, standing = _evaluate(likelihood, lesson, labels)
        result = Round(structure, infer(pilot.members, table, prior, schedule)[0], best)
        del table
        yield result
        labels = result.labels


def _tags(inside: Array, n_classes: int) -> Array:
    """Return each subset's class, or `n_classes` if its members differ."""
    return np.where((inside == inside[:, :1]).all(axis=1), inside[:, 0], n_classes)


def _indicators(tags: Array, n_classes: int) -> Array:
    return (tags == np.arange(n_classes + 1)[:, None]).astype(np.float32)


def _favour_best_subsets(weights: Array, standing: Array) -> None:
    """Shift each class's weight to the subsets that look purest within their neighbourhood.

    This is the E-step for the indicator. Without it a class learns to accept the noise points that
    lie against it, and then spreads over more of them.
    """
    pure, totals = weights[:-1], weights[:-1].sum(axis=1, keepdims=True)
    pure *= np.maximum(standing, np.float32(0.01)) ** _SHARPENING
    weights[-1] = 1 - pure.sum(axis=0)
    pure *= totals / (pure.sum(axis=1, keepdims=True) + 1e-9)


def _evaluate(
    likelihood: Densities, lesson: Lesson, labels: Array
) -> tuple[Structure, Array, Array, Array]:
    """Return the model, its table, each best purity, and each drawn subset's share of that."""
    pilot, n_classes = lesson.pilot, likelihood.coefficients.shape[1] - 1
    count, no_gains = len(pilot.members), np.ones(n_classes, np.float32)
    shape = (-(-count // LANES), n_classes, len(pilot.descriptor.left_out), LANES)
    table, best, drawn = np.empty(shape, np.uint16), [], []
    for tile, features in enumerate(pilot.descriptor.tiles(pilot.squared, pilot.unit)):
        purity = tile_purities(features, likelihood)
        subsets = pilot.subsets[tile * LANES : (tile + 1) * LANES]
        best.append(purity.max(axis=1)[:, : len(subsets)])
        drawn.append(purity[:, subsets, np.arange(len(subsets))[:, None]] / best[-1][:, :, None])
        weigh(purity, no_gains, lesson.weight, table[tile])
    best_purity = np.hstack(best).T
    gains = _gains(best_purity, labels[:count])
    np.multiply(table, gains[:, None, None] ** lesson.weight, out=table, casting="unsafe")
    structure = Structure(pilot.descriptor, likelihood, gains, lesson.weight)
    return structure, table, best_purity, np.concatenate(drawn, axis=1).reshape(n_classes, -1)


def _gains(best_purity: Array, labels: Array) -> Array:
    """Bring every class down to the usual purity of the vaguest, which they would else overrun."""
    count, n_classes = best_purity.shape
    totals = np.bincount(labels, best_purity[np.arange(count), labels], n_classes)
    usual = np.maximum((totals + 1) / (np.bincount(labels, minlength=n_classes) + 1), 0.5)
    return (usual.min() / usual).astype(np.float32)
