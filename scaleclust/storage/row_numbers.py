"""Finding the columns that number or identify a table's rows, which would decide any distance."""

import math
import re
import warnings

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ScaleclustWarning

_JUDGED_VALUES, _JUDGED_ROWS = 2**22, (2**8, 2**16)
_LEAST_SURPRISE = 20.0
"""A tolerance, in nats: a measured column passes for a counter once in e^20 tables."""
_NEARLY_ALL = 0.9
_FEW_LEVELS = 31
"""Codes, hours and the days of a month take no more values than this."""
_IDENTIFIER = re.compile(
    r"(?i:^(Unnamed: \d+(\.\d+)?|__\w*index\w*__|\s*)$"
    r"|(^|[\W_])(id|key|uid|rowid|rownum)$|^id[\W_])|[a-z]I[Dd]$"
)
_POSITION = re.compile(r"(row[\W_]*)?(index|idx|nr|no|num|number)\.?|row|level_\d+|#", re.I)
_HINT = re.compile(r"(index|idx|nr|no|num|number|row|id)\.?$|^_c0$", re.I)
"""Such a name may as well be a measurement's: a price index, or lactic acid."""


def judged_rows(n_columns: int) -> int:
    """Return how many of a table's first rows decide."""
    return int(np.clip(_JUDGED_VALUES // max(n_columns, 1), *_JUDGED_ROWS))


def row_number_columns(names: list[str], head: Array, table: str, has_others: bool) -> set[str]:
    """Return the columns whose name and values both say that they number the rows.

    A column whose values alone say so may also be a year or a rank, so it is refused, unless
    there is nothing else to cluster. `has_others` says that there are features beyond `names`.
    """
    (whole,) = np.nonzero((np.isfinite(head) & (head == np.round(head))).all(axis=0))
    found, doubtful = set(), []
    for position in whole:
        name, values = names[position], head[:, position].astype(np.float64)
        if _bears_out(name, values):
            found.add(name)
        elif _is_counter(values):
            doubtful.append(name)
    if doubtful and (has_others or len(doubtful) + len(found) < len(names)):
        raise InputError(
            f"Column {doubtful[0]!r} of {table} seems only to number the rows. Name it with --ids, "
            "or list the columns to cluster with --columns (ids= and columns= in open_rows)."
        )
    if found and (has_others or len(found) < len(names)):
        warnings.warn(
            f"Not clustered, since they seem only to number the rows of {table}: the column(s) "
            f"{sorted(found)}. To choose yourself, use --ids or --columns (ids= and columns= in "
            "open_rows).",
            ScaleclustWarning,
            stacklevel=2,
        )
    return found


def _bears_out(name: str, values: Array) -> bool:
    """The less a name says, the more the values must."""
    is_identifier, is_position = _IDENTIFIER.search(name), _POSITION.fullmatch(name)
    if not (is_identifier or is_position or _HINT.search(name)):
        return False
    levels, steps = np.unique(values), np.diff(values)
    counts_up = 2 * np.count_nonzero(steps == 1) > len(values)
    if is_identifier:
        is_sorted = (steps >= 0).all() and _order_surprise(levels) > _LEAST_SURPRISE
        # A float cannot tell long ids apart.
        is_many = len(levels) > min(_FEW_LEVELS, len(values) / 2) or abs(values).max() > 2**53
        return bool(counts_up or is_sorted or is_many)
    if is_position:
        return bool(counts_up or len(levels) >= _NEARLY_ALL * len(values) or _is_counter(values))
    return _is_counter(values) and _are_mostly_equal(np.diff(levels))


def _is_counter(values: Array) -> bool:
    """A counter may have gaps and a few repeats, start again, or give each number to a few rows."""
    levels, first, counts = np.unique(values, return_index=True, return_counts=True)
    if len(levels) < 2 or levels[-1] - levels[0] >= 2**53:
        return False
    if len(levels) > _FEW_LEVELS:
        if _are_mostly_equal(counts):
            values = values[np.sort(first)]
        steps = np.diff(values)
        if max(np.mean(steps > 0), np.mean(steps < 0)) >= _NEARLY_ALL:
            return True
    return max(_order_surprise(values), _distinct_surprise(levels, len(values))) > _LEAST_SURPRISE


def _are_mostly_equal(values: Array) -> bool:
    return bool(np.mean(values == np.median(values)) >= _NEARLY_ALL)


def _order_surprise(values: Array) -> float:
    """Return -log of the chance that measurements come in order, if these do."""
    steps = np.diff(values)
    is_ordered = (steps > 0).all() or (steps < 0).all()
    return math.lgamma(len(values) + 1) - math.log(2) if is_ordered else 0.0


def _distinct_surprise(levels: Array, n_rows: int) -> float:
    """Return a lower bound on -log of the chance that measurements repeat so seldom."""
    # The birthday problem, on the coarsest grid that holds the values.
    gaps = np.diff(levels)
    grid_points = gaps.sum() / np.gcd.reduce(gaps.astype(np.int64)) + 1
    repeats, expected = n_rows - len(levels), n_rows**2 / 2 / grid_points
    if repeats >= expected:
        return 0.0
    all_distinct = -float(np.log1p(-np.arange(len(levels)) / grid_points).sum())
    return all_distinct - repeats * math.log(expected) + math.lgamma(repeats + 1)
