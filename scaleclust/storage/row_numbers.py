"""Finding the columns that number or identify a table's rows, which would decide any distance."""

import math
import re

import numpy as np

from scaleclust.core import events
from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError

_JUDGED_VALUES, _JUDGED_ROWS = 2**22, (2**8, 2**16)
_LEAST_SURPRISE = 20.0
"""A tolerance, in nats: a measured column passes for a counter once in e^20 tables."""
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|index|level_\d+|__\w*index\w*__", re.IGNORECASE)
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|key|uid|row|rowid|rownum)$|^id[\W_])|[a-z]I[Dd]$"
)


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
        if _SAVED_INDEX.fullmatch(name) or (_IDENTIFIER.search(name) and _tells_rows_apart(values)):
            found.add(name)
        elif _counter_surprise(values) > _LEAST_SURPRISE:
            doubtful.append(name)
    if doubtful and (has_others or len(doubtful) + len(found) < len(names)):
        raise InputError(
            f"Column {doubtful[0]!r} of {table} seems only to number the rows. Name it with --ids, "
            "or list the columns to cluster with --columns (ids= and columns= in open_rows)."
        )
    for name in sorted(found):
        note = f"column {name!r} numbers the rows, and is not clustered"
        events.emit(events.Event("table", "read", note=note))
    return found


def _tells_rows_apart(values: Array) -> bool:
    """A counter may start again in each batch, and a float cannot tell long ids apart."""
    return bool(
        2 * len(np.unique(values)) > len(values)
        or 2 * np.count_nonzero(np.diff(values) == 1) > len(values)
        or abs(values).max() > 2**53
    )


def _counter_surprise(values: Array) -> float:
    """Return -log of the chance that measurements are all distinct, or distinct and in order."""
    gaps = np.diff(np.sort(values))
    if not (len(gaps) and gaps.all() and gaps.sum() < 2**53):
        return 0.0
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        return math.lgamma(len(values) + 1) - math.log(2)
    # The birthday problem, on the coarsest grid that holds the values.
    grid_points = gaps.sum() / np.gcd.reduce(gaps.astype(np.int64)) + 1
    return -float(np.log1p(-np.arange(len(values)) / grid_points).sum())
