"""One search across all shards: rows search at home, visit other shards, and merge their lists."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, block_of, generator, in_chunks, stack
from scaleclust.core.events import advance
from scaleclust.neighbors import kernels
from scaleclust.neighbors.kernels import Cells, Lists
from scaleclust.neighbors.metrics import Space
from scaleclust.neighbors.regions import Regions
from scaleclust.neighbors.searches import Search, Visitors
from scaleclust.neighbors.shards import Shards
from scaleclust.runtime import Blocks, Gather, Keep, Mail, Runtime, Shuffle


class Plan(NamedTuple):
    search: Search
    space: Space
    wave_rows: int
    """The most visitors that a shard meets at once."""
    visits_per_row: float
    seed: int


def search_shards(
    runtime: Runtime, shards: Shards, plan: Plan, audited: Array
) -> tuple[Blocks, Array]:
    """Return every node's lists, in the metric's units, and the audited nodes' raw distances."""
    n_nodes, n_shards = int(shards.bounds[-1]), len(shards.cells)
    list_bytes = n_nodes * 8 * (plan.search.n_neighbors + 1)
    visitor_bytes = n_nodes * plan.visits_per_row * (shards.bytes_per_row + 8)
    with runtime.stage("search", n_nodes):
        home, visitors = runtime.run(
            _search_home,
            *(shards.cells, shards.numbers, shards.first_nodes, shards.regions, plan.search),
            into=(Keep(list_bytes), Shuffle(n_shards, visitor_bytes)),
        )
    with runtime.stage("descend", n_nodes):
        own, returned = runtime.run(
            _meet_visitors,
            *(shards.cells, home, visitors, shards.numbers, shards.bounds, plan),
            into=(Keep(list_bytes), Shuffle(n_shards, list_bytes * plan.visits_per_row)),
        )
    del home, visitors
    with runtime.stage("merge", n_nodes):
        lists, samples = runtime.run(
            _merge_lists,
            *(own, returned, shards.first_nodes, plan.space, audited),
            into=(Keep(list_bytes), Gather()),
        )
    return lists, stack(samples)


def _search_home(
    cells: Cells, shard: int, first_node: int, regions: Regions, search: Search
) -> tuple[Lists, Mail | None]:
    lists, radii, limits = search.at_home(cells)
    n_rows = len(lists.nodes)
    advance(rows=n_rows)
    if search.visit_gap == 0:
        return lists, None
    travellers, hosts, numbers = [], [], np.arange(regions.n_shards)
    units = radii if search.gaps_are_in_radii else None
    if search.most_visits is not None and regions.n_shards > search.most_visits:
        regions, numbers = regions.around(cells.rows, units, search.visit_gap)
    for tile in regions.tiles(n_rows):
        gaps = regions.gaps(cells.rows[tile], None if units is None else units[tile])
        wanted = gaps <= search.visit_gap
        wanted[numbers == shard], gaps[numbers == shard] = False, np.inf
        if search.most_visits is not None and search.most_visits < len(gaps) - 1:
            farthest = np.argpartition(gaps, search.most_visits, axis=0)[search.most_visits :]
            np.put_along_axis(wanted, farthest, False, axis=0)
        host, row = np.nonzero(wanted)
        travellers.append(row + tile.start)
        hosts.append(numbers[host])
    if radii is None:
        radii = np.full(n_rows, np.inf, np.float32)
    everyone = Visitors(np.arange(n_rows, dtype=np.int32) + first_node, cells.rows, radii, limits)
    return lists, Mail(stack(hosts), everyone, stack(travellers))


def _meet_visitors(
    cells: Cells, home: Lists, parties: Iterable[Visitors], shard: int, bounds: Array, plan: Plan
) -> tuple[Lists | None, Mail]:
    own_nodes = np.arange(bounds[shard], bounds[shard + 1], dtype=np.int32)
    lists, returned = None, []
    seeds = generator(plan.seed, "descent", shard)
    for wave in _waves(cells, parties, plan.wave_rows):
        meeting = plan.search.meet(cells, home, wave, int(seeds.integers(2**32)))
        # The last entry maps the padding, -1, to itself.
        node_at = np.concatenate([own_nodes, meeting.guests, [-1]], dtype=np.int32)
        found = Lists(node_at[meeting.own.nodes], meeting.own.distances)
        if lists is None:
            lists = Lists(found.nodes, found.distances.copy())
        else:
            kernels.merge_into(lists, np.arange(len(own_nodes)), found)
        returned.append((meeting.guests, node_at[meeting.of_guests.nodes], meeting.of_guests[1]))
    advance(rows=len(own_nodes))
    guests, nodes, distances = map(stack, zip(*returned, strict=True))
    return lists, Mail(block_of(bounds, guests), (guests, Lists(nodes, distances)))


def _waves(cells: Cells, parties: Iterable[Visitors], most_rows: int) -> Iterator[Visitors]:
    """Regroup parties into waves of one size. With no visitors there is one empty wave."""
    waves, none = in_chunks(parties, most_rows), np.empty(0, np.float32)
    yield next(waves, None) or Visitors(np.empty(0, np.int32), cells.rows[:0], none, none)
    yield from waves


def _merge_lists(
    own: Lists,
    returned: Iterable[tuple[Array, Lists]],
    first_node: int,
    space: Space,
    audited: Array,
) -> tuple[Lists, Array]:
    lists = Lists(own.nodes.copy(), own.distances.copy())
    for nodes, offers in returned:
        kernels.merge_into(lists, (nodes - first_node).astype(np.int64), offers)
    advance(rows=len(lists.nodes), edges=lists.nodes.size)
    here = audited[(audited >= first_node) & (audited < first_node + len(lists.nodes))]
    sample = lists.distances[here - first_node]
    return Lists(lists.nodes, space.in_metric_units(lists.distances)), sample
