"""The search over starts, models and cluster counts, on a growing sample."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from scaleclust.core.errors import ParameterError
from scaleclust.engines.mixture.em import Fit, Flaw, Problem
from scaleclust.engines.mixture.models import Model
from scaleclust.engines.mixture.moves import Moves
from scaleclust.engines.mixture.race import Race, Start, first_fits
from scaleclust.engines.mixture.samples import Sample
from scaleclust.engines.mixture.starts import Starts
from scaleclust.engines.mixture.table import Table, full_criterion, is_hopeless
from scaleclust.runtime import Runtime

_FIRST_COUNTS = 9
_WIDENING = 1.5
_SCOUTS = ("VII", "VVI", "EEE", "VVV")
_FIRST_ROWS = 2048
_ROWS_PER_CLUSTER = 16
_GROWTH = 4
_LEADERS = 3
_PROMOTED = 8
_FINALISTS = 4
_HELD_VALUES = 2**22
_MOVES_WORK = 4e11
_LEAST_IMPROVEMENT = 1e-3


@dataclass(frozen=True, kw_only=True)
class Choices:
    models: list[Model]
    n_clusters: int | None
    max_clusters: int
    n_init: int
    seed: int

    @property
    def is_single(self) -> bool:
        """Whether the user named one model and one count, which are then fitted come what may."""
        return self.n_clusters is not None and len(self.models) == 1

    @property
    def first_counts(self) -> list[int]:
        if self.n_clusters:
            return [self.n_clusters]
        return list(range(1, min(_FIRST_COUNTS, self.max_clusters) + 1))

    def allows(self, count: int) -> bool:
        return count == self.n_clusters if self.n_clusters else 1 <= count <= self.max_clusters


def find_finalists(runtime: Runtime, pool: Sample, choices: Choices, table: Table) -> list[Fit]:
    """Return the few fits that deserve passes over all rows."""
    saved, save = runtime.progress("search")
    level, started = None, set()
    for index, sample in enumerate(_growing_samples(pool, choices)):
        if saved and index < saved[0].level:
            continue
        previous, level = (
            level,
            _Level(Race(runtime, sample, table.problem), choices, table, started),
        )
        if saved and index == saved[0].level:
            level.resume(saved[0])
        else:
            level.begin(previous)
            save(level.state(index))
        while level.explore():
            save(level.state(index))
    assert level is not None
    return level.contenders(_FINALISTS)


def _growing_samples(pool: Sample, choices: Choices) -> Iterator[Sample]:
    count, d = choices.first_counts[-1], pool.rows.shape[1]
    needed = max(model.rows_needed(count, d) for model in choices.models)
    size, first = max(_FIRST_ROWS, _ROWS_PER_CLUSTER * count, 2 * needed * choices.is_single), True
    while True:
        is_last = 2 * size > len(pool.rows)
        sample = pool if is_last else pool.head(size)
        if not first:
            yield sample
        elif len((sample := sample.distinct()).rows) >= (choices.n_clusters or 1):
            first = False
            yield sample
        elif is_last:
            raise ParameterError(
                f"n_clusters is {choices.n_clusters}, but only {len(sample.rows):,} of the "
                f"{len(pool.rows):,} sample(s) examined are distinct. Ask for fewer clusters."
            )
        if is_last:
            return
        size *= _GROWTH


class _State(NamedTuple):
    """What a checkpoint holds of a level."""

    level: int
    started: list[int]
    beaten: list[tuple[Model, int]]
    entries: dict[Any, Any]
    rest: dict[str, Any]


class _Level:
    """The best fit of each model and count on one sample, and the ways to better them."""

    def __init__(self, race: Race, choices: Choices, table: Table, started: set[int]) -> None:
        self.race, self.choices, self.table = race, choices, table
        self.problem: Problem = table.problem
        self.started = started
        """The counts that have had fresh starts, on this sample or a smaller one."""
        self.fits: dict[tuple[Model, int], Fit] = {}
        self.ranks: dict[tuple[Model, int], tuple[Flaw, float]] = {}
        self.moved: dict[tuple[Model, int], float] = {}
        """Each cell's criterion when its neighbours were last tried."""
        self.beaten: set[tuple[Model, int]] = set()
        """The cells whose best fit was hopeless, on this sample or a smaller one."""
        self.inherited: tuple[Model, int] | None = None
        """The leader of the smaller sample. While it leads, the beaten are not tried again."""
        self.moves_work = 0.0

    def state(self, index: int) -> _State:
        names = ("fits", "ranks", "moved", "inherited", "moves_work")
        rest = {name: getattr(self, name) for name in names}
        sets = sorted(self.started), sorted(self.beaten)
        return _State(index, *sets, self.table.entries, rest)

    def resume(self, state: _State) -> None:
        self.started.update(state.started)
        self.beaten, self.table.entries = set(state.beaten), state.entries
        vars(self).update(state.rest)

    def ranked(self) -> list[Fit]:
        return sorted(self.fits.values(), key=lambda fit: fit.rank(self.problem))

    def best(self, count: int) -> list[Fit]:
        """Take in turn the best on this sample, and the best by the estimate for all rows.

        The first is apt to be too simple for all rows, and the second too complex.
        """
        here = self.ranked()
        ahead = sorted(here, key=lambda fit: (fit.flaw, -full_criterion(fit, self.problem)))
        in_turn = {fit.cell: fit for pair in zip(here, ahead, strict=True) for fit in pair}
        return list(in_turn.values())[:count]

    def contenders(self, count: int) -> list[Fit]:
        leader, *others = self.best(count)
        return [leader, *(fit for fit in others if not is_hopeless(fit, leader, self.problem))]

    def begin(self, previous: "_Level | None") -> None:
        """Take over the contenders on the smaller sample, if there was one."""
        if previous is None:
            self.start(self.choices.first_counts)
            return
        fits = previous.contenders(_PROMOTED)
        self.inherited, self.beaten = fits[0].cell, previous.beaten
        advanced = self.race.run([Fit(fit.mixture) for fit in fits], None)
        self.table.rebase(fits[0], advanced[0])
        self._enter(advanced)

    def start(self, counts: list[int]) -> None:
        """Fit a few unlike models from fresh starts, then the rest from the best at each count."""
        self.started.update(counts)
        best = self._run(start for count in counts for start in self._fresh_starts(count))
        if len(self.choices.models) > 1:
            self._run(self._in_other_models(fit, self._moves(fit)) for fit in best)

    def explore(self) -> bool:
        """Try the counts or the partitions next to the leaders', if there are any left."""
        if counts := self._open_counts():
            self.start(counts)
            return True
        leaders = [fit for fit in self.ranked()[:_LEADERS] if self._is_new(fit)]
        if not leaders or self.moves_work > _MOVES_WORK:
            return False
        self.race.work = 0.0
        self._run([start for fit in leaders for start in self._neighbours(fit)])
        self.moves_work += self.race.work
        return True

    def _open_counts(self) -> list[int]:
        """Widen the range if the leader is at its edge, and halve any gap beside the leader."""
        count = self.ranked()[0].cell[1]
        below = max((other for other in self.started if other < count), default=count)
        above = min((other for other in self.started if other > count), default=None)
        wanted = {(below + count) // 2, (count + (above or count)) // 2}
        if count + 1 >= max(self.started):
            wanted.add(min(round(_WIDENING * count), self.choices.max_clusters))
        return sorted(filter(self.choices.allows, wanted - self.started))

    def _is_new(self, fit: Fit) -> bool:
        if is_hopeless(fit, self.ranked()[0], self.problem):
            return False
        margin = max(1, _LEAST_IMPROVEMENT * fit.weight)
        return fit.criterion(self.problem) > self.moved.get(fit.cell, -float("inf")) + margin

    def _fresh_starts(self, count: int) -> Iterator[Start]:
        sample, starts = self._starts
        if count > len(sample.rows):
            return
        models = self._admitted(self.choices.models, count)
        if not models and count == self.choices.first_counts[0]:
            models = self.choices.models[:1]
        scouts = [model for model in models if model.code in _SCOUTS]
        if len(models) > len(_SCOUTS) and scouts:
            models = scouts
        if models:
            for labels in starts.partitions(count, self.choices.n_init):
                yield Start(sample, labels, count, models)

    @cached_property
    def _starts(self) -> tuple[Sample, Starts]:
        sample = self.race.sample
        if self.inherited:
            size = _ROWS_PER_CLUSTER * self.choices.max_clusters
            sample = sample.head(max(size, 2 * _FIRST_ROWS)).distinct()
        return sample, Starts(sample.rows, self.choices.seed, self.problem.has_noise)

    def _neighbours(self, fit: Fit) -> Iterator[Start]:
        self.moved[fit.cell] = fit.criterion(self.problem)
        (model, count), moves = fit.cell, self._moves(fit)
        is_leader = fit is self.ranked()[0]
        if is_leader:
            yield self._in_other_models(fit, moves)
        for change, move in ((1, moves.split), (0, moves.swapped), (-1, moves.dissolved)):
            if self.choices.allows(count + change) and self._admitted([model], count + change):
                for choice in range(2 if is_leader else 1):
                    if (labels := move(choice)) is not None:
                        yield Start(self.race.sample, labels, count + change, [model])

    def _moves(self, fit: Fit) -> Moves:
        return Moves(fit.mixture, self.race.sample, self.problem)

    def _in_other_models(self, fit: Fit, moves: Moves) -> Start:
        own, count = fit.cell
        others = [m for m in self.choices.models if m != own]
        if fit.cell == self.inherited and not fit.flaw:
            others = [model for model in others if (model, count) not in self.beaten]
        return Start(self.race.sample, moves.labels, count, self._admitted(others, count))

    def _admitted(self, models: list[Model], count: int) -> list[Model]:
        if self.choices.is_single:
            return models
        # Blurred repeats of a row are distinct.
        sample = self.race.sample
        n_rows = int(sample.weight) if self.problem.frame.blur.all() else len(sample.rows)
        # A model that cannot span the first counts would have its count set by the limit.
        room = self.choices.first_counts[-1] if self.choices.models[0].is_diagonal else 0
        return [model for model in models if self.table.admits(model, count, n_rows, room)]

    def _run(self, starts: Iterable[Start]) -> list[Fit]:
        """Race from these starts, and return the best fit that they gave at each count."""
        best: dict[int, Fit] = {}
        for heat in _heats(starts, len(self.problem.frame.columns)):
            leader = next(iter(self.ranked()), None)
            fits = self.race.run(first_fits(heat, self.problem), leader)
            self._enter(fits)
            fits = sorted([*best.values(), *fits], key=lambda fit: fit.rank(self.problem))
            best = {fit.cell[1]: fit for fit in reversed(fits)}
        return list(best.values())

    def _enter(self, fits: list[Fit]) -> None:
        leader = min([*self.fits.values(), *fits], key=lambda fit: fit.rank(self.problem))
        for fit in fits:
            rank = fit.rank(self.problem)
            if fit.cell not in self.ranks or rank < self.ranks[fit.cell]:
                self.fits[fit.cell], self.ranks[fit.cell] = fit, rank
                self.table.record(fit)
                self.beaten.discard(fit.cell)
                if not fit.flaw and is_hopeless(fit, leader, self.problem):
                    self.beaten.add(fit.cell)
        self.fits = {fit.cell: fit for fit in self.best(_PROMOTED) + self.ranked()[:_LEADERS]}


def _heats(starts: Iterable[Start], n_columns: int) -> Iterator[list[Start]]:
    """Cut the field into parts whose covariances the driver can hold."""
    heat, held = [], 0
    for start in starts:
        models = []
        for model in start.models:
            values = model.n_values(start.n_clusters, n_columns)
            if held and held + values > _HELD_VALUES:
                yield [*heat, start._replace(models=models)] if models else heat
                heat, models, held = [], [], 0
            models.append(model)
            held += values
        if models:
            heat.append(start._replace(models=models))
    if heat:
        yield heat
