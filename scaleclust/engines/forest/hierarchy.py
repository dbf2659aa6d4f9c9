"""Strictly nested levels around the labels, taken from the sweep."""

from dataclasses import replace

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.forest.merging import default_least_rows, reduced
from scaleclust.engines.forest.scales import Level, Sweep
from scaleclust.engines.forest.selection import Decision
from scaleclust.engines.levels import MOST_LEVELS, most_telling
from scaleclust.kernels.partitions import intersection, majorities, renumbered


def nested_levels(decision: Decision, chosen: Level, smallest: int | None) -> list[Array]:
    """Return the labels and the levels that add most to them, from coarse to fine."""
    picks = most_telling(decision.ari(), decision.weights, decision.ari(chosen.labels[None])[0])
    levels = [decision.sweep.levels[index] for index in np.sort(decision.supported[picks])]
    nested = [chosen.labels]
    coarser_ones = [each.labels for each in levels if each.resolution < chosen.resolution]
    if len(levels) + 1 < MOST_LEVELS:
        coarser_ones.append(decision.components)
    for labels in coarser_ones:
        parents = majorities(nested[0], labels, decision.leaves.nodes)
        if 1 < (coarser := renumbered(parents[nested[0]])).max() + 1 < len(parents):
            nested.insert(0, coarser)
    for level in (each for each in levels[::-1] if each.resolution >= chosen.resolution):
        if (finer := _within(decision, level, nested[-1], smallest)).max() > nested[-1].max():
            nested.append(finer)
    return nested


def _within(decision: Decision, level: Level, parents: Array, smallest: int | None) -> Array:
    """Divide a level at the parents' boundaries, and merge the fragments that this leaves."""
    graph, links = decision.leaves.graph.within(parents), decision.links
    labels = intersection(parents, level.labels)
    labels = graph.contracted(labels).merged(level.resolution)[labels]
    links = links[parents[links[:, 0]] == parents[links[:, 1]]]
    least_rows = smallest or default_least_rows(graph.rows.sum(), labels.max() + 1)
    return reduced(graph, labels, level.resolution, links, least_rows=least_rows)


def coarser_levels(decision: Decision, labels: Array, counts: list[int]) -> list[Array]:
    """Return a level for each falling count, each made of the clusters of the one before."""
    nested = [labels]
    for count in counts:
        leaves, links = decision.leaves.contracted(nested[0]), nested[0][decision.links]
        sweep = Sweep.of(leaves, decision.chance)
        coarse = replace(decision, leaves=leaves, sweep=sweep, links=links)
        nested.insert(0, coarse.with_count(count, 1).labels[nested[0]])
    return nested[:-1]
