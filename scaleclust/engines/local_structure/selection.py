"""Choices that are made on the pilot: the weight of structure, and the number of classes."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, generator
from scaleclust.engines.local_structure.coverage import ErrorCurve
from scaleclust.engines.local_structure.learning import (
    EM_WEIGHT,
    Lesson,
    em_rounds,
    learn_by_em,
    learn_from_example,
)
from scaleclust.engines.local_structure.pilot import Pilot, ranks_within
from scaleclust.engines.local_structure.position import Votes, nearest_votes
from scaleclust.engines.local_structure.propagation import Convergence, Prior, Schedule, infer
from scaleclust.engines.local_structure.structure import Calibration, Structure, flat_table
from scaleclust.neighbors.metrics import Space

DISTINCT = 0.15
"""Classes with a distinctness under this are parts of one."""
BLEND_WEIGHT = 1.0
"""The weight of structure when position is the prior."""
_FOLDS, _ENOUGH_HELD_OUT, _MOST_HELD_OUT = 4, 500, 4000
_REGIONS_PER_CLASS = 8
_SCORING_ROUNDS = 3


class Trial(NamedTuple):
    """What one model made of labels that were hidden from it."""

    beliefs: Array
    truth: Array

    @property
    def is_wrong(self) -> Array:
        return self.beliefs.argmax(axis=1) != self.truth

    @property
    def error(self) -> float:
        return float(self.is_wrong.mean())

    def beats(self, other: "Trial") -> bool:
        """A sign test, at two standard errors."""
        gains = other.is_wrong.astype(int) - self.is_wrong
        return bool(gains.sum() > 2 * np.sqrt(np.count_nonzero(gains)))

    def curve(self) -> ErrorCurve:
        return ErrorCurve.of(self.beliefs.max(axis=1), self.is_wrong)


def label_folds(pilot: Pilot, known: Array, rng: np.random.Generator) -> list[Array]:
    """Return sets of labelled nodes to hide in turn. Each leaves every class some labels."""
    candidates = rng.permutation(np.flatnonzero((known >= 0) & pilot.interior))
    labels = known[candidates]
    spare = np.bincount(known[known >= 0])[labels] > 1
    turns = (ranks_within(labels) + labels) % _FOLDS
    folds = [candidates[spare & (turns == turn)][:_MOST_HELD_OUT] for turn in range(_FOLDS)]
    needed = np.searchsorted(np.cumsum([len(fold) for fold in folds]), _ENOUGH_HELD_OUT) + 1
    return [fold for fold in folds[:needed] if len(fold)]


def try_weights(
    hidden: Array, place: Prior | None, lesson: Lesson, known: Array, weights: tuple[float, ...]
) -> list[Array]:
    """Return the beliefs about the hidden nodes under each weight of structure."""
    # Every class has a labelled node in the pilot.
    pilot, n_classes, known = lesson.pilot, int(known.max()) + 1, known.copy()
    known[hidden], found = -1, {}
    if any(weights):
        learnt = learn_by_em(lesson, lesson.survey.classified(known, n_classes), known, n_classes)
        found[lesson.weight] = learnt.beliefs
    if place is not None:
        for weight in {0, BLEND_WEIGHT}.intersection(weights):
            if weight:
                table = pilot.table(learnt.structure._replace(weight=weight))
            else:
                table = flat_table(pilot.descriptor, n_classes)
            found[weight] = infer(pilot.members, table, place.clamped(known), lesson.schedule)[0]
    return [found[weight][hidden] for weight in weights]


def best_weight(trials: dict[float, Trial]) -> float:
    """Choose between position and structure by their errors. A blend must clearly beat both."""
    if len(trials) == 1:
        return next(iter(trials))
    plain = EM_WEIGHT if trials[EM_WEIGHT].error < trials[0].error else 0.0
    return BLEND_WEIGHT if trials[BLEND_WEIGHT].beats(trials[plain]) else plain


class Attempt(NamedTuple):
    structure: Structure
    calibration: Calibration
    beliefs: Array
    convergence: Convergence


class Example(NamedTuple):
    """A pilot in which every node has a label."""

    pilot: Pilot
    rows: Any
    space: Space
    labels: Array
    n_classes: int

    def learn(
        self, weight: float | None, schedule: Schedule, seed: int, hidden: Array | None = None
    ) -> Attempt:
        """Return the model that best recovers the example's labels, with none of them clamped."""
        labels = self.labels if hidden is None else np.where(hidden, -1, self.labels)
        pilot, nothing = self.pilot, Prior.given(np.full(len(labels), -1, np.int32))
        used, attempts, rng = pilot.interior & (labels >= 0), [], generator(seed, "example")
        for structure in learn_from_example(pilot, labels, self.n_classes, weight, rng):
            adjusted = structure.adjust(schedule)
            beliefs, convergence = infer(pilot.members, pilot.table(structure), nothing, adjusted)
            calibration = Calibration.fit(beliefs[used], labels[used], with_bias=True)
            attempts.append(Attempt(structure, calibration, calibration(beliefs), convergence))
        return min(attempts, key=lambda attempt: Trial(attempt.beliefs[used], labels[used]).error)

    def hold_out(self, weight: float | None, schedule: Schedule, seed: int) -> dict[float, Trial]:
        """Hide whole regions, and label them by position and by structure.

        Single points would not do: their neighbours give them away, which says nothing about
        another point set.
        """
        rng, count = generator(seed, "regions"), len(self.labels)
        anchors = rng.permutation(count)[: _REGIONS_PER_CLASS * self.n_classes]
        turns = Votes(np.arange(len(anchors), dtype=np.int32) % _FOLDS, np.ones(len(anchors), "f4"))
        hidden = nearest_votes(self.space, self.rows[anchors], turns, self.rows).labels == 0
        seen = np.isin(self.labels, self.labels[~hidden & self.pilot.interior])
        asked = rng.permutation(np.flatnonzero(hidden & seen & self.pilot.interior))
        if not len(asked := asked[:_MOST_HELD_OUT]):
            return {}
        voters = Votes(self.labels[~hidden], np.ones(count - hidden.sum(), np.float32))
        votes = nearest_votes(self.space, self.rows[~hidden], voters, self.rows[asked])
        attempt = self.learn(weight, schedule, seed, hidden)
        return {
            0.0: Trial(votes.probabilities(self.n_classes), self.labels[asked]),
            attempt.structure.weight: Trial(attempt.beliefs[asked], self.labels[asked]),
        }


def carries_over(by_position: Trial, by_structure: Trial) -> bool:
    """Return whether new rows should be labelled by structure.

    Position is of no use in a point set that is laid out afresh, so it must win by a wide margin,
    unless structure is hardly better than a guess.
    """
    guess = 1 - int(np.bincount(by_structure.truth).max()) / len(by_structure.truth)
    if not by_position.beats(by_structure):
        return by_structure.error < by_position.error or by_structure.error < guess / 2
    return by_structure.error < min(guess / 2, 2 * by_position.error + 0.05)


def distinctness(lesson: Lesson, start: Array, known: Array, n_classes: int) -> float:
    """Return the score of the classes that a few rounds of EM find from this start."""
    rounds = em_rounds(lesson, start, known, n_classes)
    result = next(islice(rounds, _SCORING_ROUNDS - 1, None))
    return lesson.survey.distinctness(result.verdicts, result.beliefs.argmax(axis=1), n_classes)


def score_class_count(n_classes: int, lesson: Lesson, seed: int) -> float:
    start = lesson.survey.clustered(n_classes, generator(seed, "start", n_classes))
    return distinctness(lesson, start, np.full(len(start), -1, np.int32), n_classes)
