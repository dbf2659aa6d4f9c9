"""What an engine has to show of its model. Reports draw these."""

from typing import NamedTuple, TypeAlias

from scaleclust.core.arrays import Array


class Curves(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: dict[str, tuple[list[float], list[float]]]
    marked: tuple[float, float] | None = None


class BlockMatrix(NamedTuple):
    title: str
    values: Array
    """(labels, labels)"""


class MergeTree(NamedTuple):
    title: str
    height_label: str
    children: Array
    """With n leaves, merge i is item n + i."""
    heights: Array
    """For each merge."""
    leaf_of_row: Array


Picture: TypeAlias = Curves | BlockMatrix | MergeTree
