"""Learning structure on a pilot: from an example, or by EM from few labels or none."""

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.local_structure.coherence import Survey
from scaleclust.engines.local_structure.kernels import LANES
from scaleclust.engines.local_structure.likelihood import fit_likelihood, refined
from scaleclust.engines.local_structure.pilot import Pilot
from scaleclust.engines.local_structure.propagation import Prior, Schedule, infer
from scaleclust.engines.local_structure.shape_kernels import Densities, tile_purities, weigh
from scaleclust.engines.local_structure.structure import Structure

EM_WEIGHT = 3.0
# Weights and gains. Thin classes that cross need each neighbourhood to speak firmly for its best
# subset; classes that fill regions do better with weak evidence, pooled over a wider area.
_FIRM, _GENTLE = (8.0, 1.0), (2.0, 0.09)
_EXAMPLE_MISMATCH = 0.6
_TRIAL_ROUNDS, _FURTHER_ROUNDS = 4, 5
_ROUND_TOLERANCE = 2e-3
_SHARPENING = 8


class Round(NamedTuple):
    """A model, and what it makes of the pilot."""

    structure: Structure
    beliefs: Array
    verdicts: Array
    """The class of each neighbourhood's purest subset, before any propagation."""
    coherence: float


class Lesson(NamedTuple):
    """All that EM needs beside its start."""

    pilot: Pilot
    survey: Survey
    schedule: Schedule
    weight: float


def learn_from_example(
    pilot: Pilot, labels: Array, n_classes: int, weight: float | None, rng: np.random.Generator
) -> list[Structure]:
    """Learn from the subsets whose members all have a label, and return the models to try."""
    inside = labels[pilot.in_class_members()]
    (usable,) = np.nonzero((inside >= 0).all(axis=1))
    tags, features = _tags(inside[usable], n_classes), pilot.features[:, usable]
    likelihood = fit_likelihood(features, _indicators(tags, n_classes))
    likelihood = refined(likelihood, features, tags, rng)
    return [
        Structure(
            pilot.descriptor, likelihood, np.full(n_classes, gain, "f4"), power, _EXAMPLE_MISMATCH
        )
        for power, gain in ([(weight, 1.0)] if weight else [_FIRM, _GENTLE])
    ]


def learn_by_em(lesson: Lesson, start: Array, known: Array, n_classes: int) -> Round:
    """Run EM with and without the indicator's E-step, and return the most coherent round.

    That step finds classes that pass through one another. Where none do, it learns features that
    are mere noise, which do not carry from one neighbourhood to the next.
    """
    plain, sharp = (em_rounds(lesson, start, known, n_classes, sharp=s) for s in (False, True))
    plain_rounds = list(islice(plain, _TRIAL_ROUNDS))
    rival = next(islice(sharp, _TRIAL_ROUNDS - 1, None))
    if rival.coherence > plain_rounds[-1].coherence:
        return max(rival, *islice(sharp, _FURTHER_ROUNDS), key=attrgetter("coherence"))
    return max(plain_rounds, key=attrgetter("coherence"))


def em_rounds(
    lesson: Lesson, start: Array, known: Array, n_classes: int, *, sharp: bool = True
) -> Iterator[Round]:
    """Alternate between fitting the likelihood to the labels and inferring the labels."""
    pilot, inside, prior = lesson.pilot, lesson.pilot.in_class_members(), Prior.given(known)
    schedule = lesson.schedule._replace(tolerance=max(lesson.schedule.tolerance, _ROUND_TOLERANCE))
    labels, standing = np.where(known >= 0, known, start), None
    while True:
        weights = _indicators(_tags(labels[inside], n_classes), n_classes)
        if sharp and standing is not None:
            _favour_best_subsets(weights, standing)
        likelihood = fit_likelihood(pilot.features, weights)
        structure, table, best, standing = _evaluate(likelihood, lesson, labels)
        beliefs = infer(pilot.members, table, prior, schedule)[0]
        del table
        labels = beliefs.argmax(axis=1)
        coherence = lesson.survey.coherence(labels, n_classes)
        yield Round(structure, beliefs, best.argmax(axis=1), coherence)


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
