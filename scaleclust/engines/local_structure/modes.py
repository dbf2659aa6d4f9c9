"""The three ways to fit: from a labelled example, from a few labels, and from none."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, generator, stack
from scaleclust.engines.local_structure import selection
from scaleclust.engines.local_structure.coherence import Survey
from scaleclust.engines.local_structure.coverage import ErrorCurve
from scaleclust.engines.local_structure.familiarity import Usual
from scaleclust.engines.local_structure.labelling import Model, PointSet
from scaleclust.engines.local_structure.layout import MOST_CLASSES
from scaleclust.engines.local_structure.learning import (
    EM_WEIGHT,
    Lesson,
    learn_by_em,
)
from scaleclust.engines.local_structure.pilot import Census, Pilot, draw_pilot
from scaleclust.engines.local_structure.position import Spreader, Votes, ballot_of, partition
from scaleclust.engines.local_structure.propagation import NO_SWEEPS, Prior
from scaleclust.engines.local_structure.selection import BLEND_WEIGHT, DISTINCT, Example, Trial
from scaleclust.engines.local_structure.structure import Calibration
from scaleclust.neighbors.reference import Reference, vote
from scaleclust.runtime import Blocks


@dataclass(frozen=True)
class Learnt:
    model: Model
    curve: ErrorCurve | None = None
    """On labels that were held out."""
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @property
    def weight(self) -> float:
        return self.model.structure.weight if self.model.structure else 0.0

    @property
    def uses_position(self) -> bool:
        return self.model.prior is not None and bool((self.model.prior.labels >= 0).all())


@dataclass(frozen=True)
class Learner:
    points: PointSet
    census: Census
    weight: float | None
    """The user's weight of structure, if any."""
    seed: int

    def from_example(self, labels: Array) -> Learnt:
        """Learn to label other point sets, given the class of every node in this one."""
        n_classes, schedule = self.census.n_classes, self.points.schedule
        nothing = Model(n_classes, None, Calibration.none(n_classes))
        if not self._can_learn:
            return Learnt(nothing, None, NO_SWEEPS.diagnostics())
        pilot, rows = self._pilot
        example = Example(pilot, rows, self.points.graph.space, labels[pilot.nodes], n_classes)
        trials = example.hold_out(self.weight, schedule, self.seed)
        if not self.weight and not (trials and selection.carries_over(*trials.values())):
            return _tried(nothing, trials, NO_SWEEPS.diagnostics())
        structure, calibration, _, convergence = example.learn(self.weight, schedule, self.seed)
        trials = dict(zip((0.0, structure.weight), trials.values(), strict=False))
        return _tried(Model(n_classes, structure, calibration), trials, convergence.diagnostics())

    def from_few_labels(self) -> Learnt:
        """Learn to label the rest of this point set."""
        known, n_classes = self.census
        weight, trials = self._choose_weight() if self._can_learn else (0.0, {})
        structure, prior = None, Prior.given(known)
        if weight:
            given = known[self._lesson.pilot.nodes]
            start = self._lesson.survey.classified(given, n_classes)
            structure = learn_by_em(self._lesson, start, given, n_classes).structure
            structure = structure._replace(weight=weight)
        if not weight or (self.weight is None and weight == BLEND_WEIGHT):
            votes = self._spreader.spread(known[self._spreader.nodes], n_classes)
            prior = self._everywhere(votes).prior().clamped(known)
        calibration = Calibration.none(n_classes)
        if trials:
            calibration = Calibration.fit(*trials[weight], with_bias=False)
            trials[weight] = Trial(calibration(trials[weight].beliefs), trials[weight].truth)
        return _tried(Model(n_classes, structure, calibration, prior), trials, {})

    def from_no_labels(self, n_classes: int | None, most: int) -> Learnt:
        """Find classes by EM, or by position if the structure is the same throughout."""
        scores = self._score_class_counts(n_classes, most) if self._can_learn else {}
        distinct = [count for count, score in scores.items() if score >= DISTINCT]
        n_classes = n_classes or max(distinct, default=1)
        structure, prior, rng = None, None, generator(self.seed, "start", n_classes)
        if n_classes > 1 and self._can_learn and (distinct or self.weight):
            start = self._lesson.survey.clustered(n_classes, rng)
            unknown = np.full(len(start), -1, np.int32)
            structure = learn_by_em(self._lesson, start, unknown, n_classes).structure
        elif n_classes > 1:
            prior = self._everywhere(partition(self._reference, n_classes, rng)).prior()
        model = Model(n_classes, structure, Calibration.none(n_classes), prior)
        return Learnt(model, None, {"scores": {str(count): scores[count] for count in scores}})

    def usual(self, labels: Array) -> Usual:
        """Learn what neighbourhoods are like, given the class of every node."""
        pilot = self._pilot[0]
        return Usual.of(pilot, labels[pilot.nodes])

    def _score_class_counts(self, wanted: int | None, most: int) -> dict[int, float]:
        """Score ever more classes, two counts at a time, until neither is distinct.

        For a given number of classes, all that is asked is whether there is any structure.
        """
        most, scores = min(most, self.points.graph.n_nodes), {}

        def score(*counts: int) -> float:
            task = selection.score_class_count
            found = self.points.runtime.map(task, Blocks(counts), self._lesson, self.seed)
            scores.update(zip(counts, found, strict=True))
            return max(found)

        if wanted is None:
            for count in range(2, most + 1, 2):
                if score(*range(count, min(count + 2, most + 1))) < DISTINCT:
                    break
        elif score(2, 3) < DISTINCT and 3 < wanted <= most:
            score(wanted)
        return scores

    def _choose_weight(self) -> tuple[float, dict[float, Trial]]:
        lesson, n_classes = self._lesson, self.census.n_classes
        known = self.census.known[lesson.pilot.nodes]
        folds = selection.label_folds(lesson.pilot, known, generator(self.seed, "folds"))
        if not folds:
            start = lesson.survey.classified(known, n_classes)
            real = self.weight or selection.distinctness(lesson, start, known, n_classes) > DISTINCT
            return (lesson.weight if real else 0.0), {}
        places = [None if self.weight else self._place_without(fold) for fold in folds]
        truth, arguments = known[np.concatenate(folds)], (Blocks(folds), Blocks(places), lesson)

        def tried(*weights: float) -> dict[float, Trial]:
            found = self.points.runtime.map(selection.try_weights, *arguments, known, weights)
            beliefs = map(np.concatenate, zip(*found, strict=True))
            return {w: Trial(each, truth) for w, each in zip(weights, beliefs, strict=True)}

        trials = tried(self.weight or 0.0)
        # Structure must beat position, so EM is spared where position makes no mistake.
        if not self.weight and trials[0].error:
            trials |= tried(BLEND_WEIGHT, EM_WEIGHT)
        return selection.best_weight(trials), trials

    def _place_without(self, hidden: Array) -> Prior:
        """Return what position says of the pilot's nodes, when some of their labels are hidden."""
        (pilot, rows), spreader = self._pilot, self._spreader
        known = self.census.known[spreader.nodes]
        known[np.isin(spreader.nodes, pilot.nodes[hidden])] = -1
        votes = spreader.spread(known, self.census.n_classes)
        return spreader.votes_at(votes, pilot.nodes, rows).prior()

    def _everywhere(self, votes: Votes) -> Votes:
        """Carry the reference rows' votes to every node."""
        runtime, rows, graph, _, _ = self.points
        reference = self._reference
        if len(reference.numbers) == graph.n_nodes:
            order = np.argsort(graph.node_of_row[reference.numbers])
        else:
            ballot, order = ballot_of(reference.rows, graph.space, votes), graph.first_rows()
            votes = Votes(*map(stack, zip(*runtime.map(vote, rows.blocks, ballot), strict=True)))
        return Votes(*(part[order] for part in votes))

    @property
    def _can_learn(self) -> bool:
        enough = self.points.graph.n_nodes >= 4 * self.points.descriptor.size
        return enough and 1 < self.census.n_classes <= MOST_CLASSES and self.weight != 0

    @cached_property
    def _pilot(self) -> tuple[Pilot, Any]:
        return draw_pilot(*self.points[:4], self.census, self.seed)

    @cached_property
    def _lesson(self) -> Lesson:
        survey = Survey.of(self._pilot[0], generator(self.seed, "survey"))
        return Lesson(self._pilot[0], survey, self.points.schedule, self.weight or EM_WEIGHT)

    @cached_property
    def _reference(self) -> Reference:
        # Rows in doubt are favoured, so calling the labelled ones doubtful keeps them.
        known = self.census.known
        return Reference.choose(*self.points[:3], known, (known < 0).astype(np.float32))

    @cached_property
    def _spreader(self) -> Spreader:
        return Spreader.build(self.points.runtime, self._reference, self.points.graph)


def _tried(model: Model, trials: dict[float, Trial], diagnostics: dict[str, Any]) -> Learnt:
    learnt = Learnt(model, None, diagnostics)
    if not trials:
        return learnt
    errors = {f"{weight:g}": trial.error for weight, trial in trials.items()}
    trial = trials[learnt.weight]
    diagnostics = diagnostics | {"held_out_errors": errors, "held_out_rows": len(trial.truth)}
    return replace(learnt, curve=trial.curve(), diagnostics=diagnostics)
