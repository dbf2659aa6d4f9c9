"""Which columns of a table are features, which holds the ids, and which are left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.errors import InputError

IDS = "ids"
_PATH = re.compile(r"/|\.(npy|zarr)$")


class Selected(NamedTuple):
    """The parts of an input that a fit read. A prediction reads the same parts of new rows."""

    key: str | None = None
    """The array of a Zarr group."""
    columns: list[str] | None = None
    """The features of a table, or the numbers that stand for another input's column names."""
    has_lists: bool = False
    """Whether any of those holds a list in each row."""
    ids: str | None = None

    @property
    def labels(self) -> list[str] | None:
        """A name or number for each column of the rows."""
        return None if self.has_lists else self.columns


def is_numbering(names: Sequence[str]) -> bool:
    """pandas and AnnData number the columns that have no names."""
    return all(name == str(position) for position, name in enumerate(names))


def spelled(labels: Iterable[Any]) -> list[str]:
    """Return column labels as text, in which 400.0 and 400 are the same."""
    return [
        str(int(each)) if isinstance(each, float | np.floating) and each.is_integer() else str(each)
        for each in labels
    ]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user has said of an input's parts."""

    key: str | None = None
    columns: Sequence[str] = ()
    ids: Any = None
    beside: Sequence[str] = ()
    """Columns to keep beside the features, if the input has them."""
    header: bool | None = None
    decimal: str | None = None
    like: Selected = Selected()  # noqa: RUF009 - a tuple cannot change

    @property
    def id_column(self) -> str | None:
        """`ids` may also be a path or an array."""
        return self.ids if isinstance(self.ids, str) and not _PATH.search(self.ids) else None


class Roles(NamedTuple):
    features: list[str]
    beside: dict[str, str]
    """The column that each value beside the features comes from. The ids are under `IDS`."""
    is_chosen: bool
    """Whether the features were listed, rather than being all the other columns."""
    is_named: bool
    """Whether the names are the user's, rather than made up for a table with no header."""

    @classmethod
    def assign(
        cls,
        names: list[str],
        index: dict[str, bool],
        reading: Reading,
        table: str,
        *,
        is_named: bool = True,
        has_lists: bool = False,
    ) -> "Roles":
        """`index` has the columns of a data frame's saved index, and whether each names its rows.

        Mere row numbers do not: they would tie different rows together from night to night.
        """
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{table} has two columns named {repeated[0]!r}. Rename one.")
        columns, like = ColumnNames(names, table), reading.like
        listed = []
        for name in reading.columns or filter(None, [reading.key]):
            listed += [str(name)] if columns.has(str(name)) else str(name).split(",")
        # Flat columns can stand for the list that a fit read, but another list cannot.
        if not listed and is_named and (has_lists or not like.has_lists):
            listed = like.columns or []
            own = [name for name in names if name not in index and name.lower() != "id"]
            # Mere numbers are matched with numbers, and go by position against names.
            if (is_numbering(listed) or is_numbering(own)) and not any(map(columns.has, listed)):
                listed = []
        chosen = [names[position] for position in columns.positions(listed)]
        beside = {name: columns.spelling(name) for name in reading.beside if columns.has(name)}
        by_name = [name for name in names if name.lower() == "id"]
        implied = [name for name in (*by_name, *index) if name not in chosen]
        naming = [name for name in implied if index.get(name, True)]
        if like.ids and columns.has(like.ids):
            naming.insert(0, like.ids)
        if (id_column := reading.id_column or next(iter(naming), None)) is not None:
            beside[IDS] = columns.spelling(id_column)
        taken = {*beside.values(), *implied}
        features = chosen or [name for name in names if name not in taken]
        if not features:
            raise InputError(f"{table} has no column left to cluster: it has {names[:10]}.")
        return cls(features, beside, is_chosen=bool(chosen), is_named=is_named)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *self.beside.values()]))

    def selected(self, *, has_lists: bool) -> Selected:
        columns = self.features if self.is_named else None
        return Selected(columns=columns, has_lists=has_lists, ids=self.beside.get(IDS))


class ColumnNames:
    """Finds columns by name, in any letter case where that leaves no doubt."""

    def __init__(self, names: list[str], table: str) -> None:
        self._names, self._table = names, table
        self._alike: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            self._alike[folded(name)].append(position)

    def has(self, name: str) -> bool:
        return folded(name) in self._alike

    def spelling(self, name: str) -> str:
        return self._names[self._position(name)]

    def positions(self, names: Sequence[str]) -> list[int]:
        if len(missing := [name for name in names if not self.has(name)]) > 1:
            raise InputError(
                f"{self._table} is missing {len(missing):,} of the {len(names):,} columns that are "
                f"needed: it has no column {missing[0]!r}. Its columns: {self._names[:20]}."
            )
        return [self._position(name) for name in names]

    def _position(self, name: str) -> int:
        if not (alike := self._alike.get(folded(name))):
            raise InputError(
                f"{self._table} has no column {name!r}. Its columns: {self._names[:20]}."
            )
        found = [position for position in alike if self._names[position] == name] or alike
        if len(found) > 1:
            raise InputError(f"{self._table} has two columns named {name!r}. Rename one.")
        return found[0]


def folded(name: str) -> str:
    return name.strip().casefold()
