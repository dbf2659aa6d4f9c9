"""Working out, from its first lines, how a CSV file is laid out."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from scaleclust.core.errors import InputError

_SEPARATORS = "\t;|,"
_SAMPLED_ROWS = 1000
_YEARS = range(1800, 2101)
_NO_VALUE = ("", "-", "?", "na", "n/a", "#n/a", "null", "none")
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
# Either a decimal fraction or a whole number with its thousands marked.
_TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class CsvLayout(NamedTuple):
    separator: str
    decimal: str
    skipped_lines: int
    """The lines above the first row of data."""
    header: list[str] | None
    is_numeric: list[bool]
    examples: list[str]
    """For each column, a cell that is not a number if it has one, or else any that is filled."""


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


def find_layout(text: str, name: str, header: bool | None, decimal: str | None) -> CsvLayout:
    """Find the separator, the header and the decimal mark, or say what leaves them in doubt."""
    readings = {separator: _rows(text, separator, name) for separator in _SEPARATORS}
    splitting = [separator for separator, rows in readings.items() if _width(rows) > 1] or [","]
    separator = next((s for s in splitting if any(_numeric_columns(readings[s]))), splitting[0])
    if decimal == "," and separator == "," and '"' not in text:
        separator = ";"
    if not (rows := readings[separator]):
        raise InputError(f"{name} holds no rows.")
    width, is_numeric = _width(rows), _numeric_columns(rows)
    if not any(is_numeric) and len(rows) == 1 and width > 1:
        raise InputError(f"{name} has a header and no rows.")
    if not any(is_numeric):
        raise InputError(
            f"{name} has no column of numbers; line {rows[-1].line} holds "
            f"{rows[-1].cells[0]!r:.60}. Separate the columns by commas, semicolons or tabs, and "
            "write numbers with no units or thousands marks."
        )
    names, first = _header(rows, is_numeric, name, header)
    data = [row for row in rows[first:] if len(row.cells) == width]
    is_whole = all(re.fullmatch(r"[+-]?\d+", cell) for row in data for cell in row.cells)
    if (
        first
        and not names
        and (separator, width, header, decimal) == (",", 2, None, None)
        and is_whole
    ):
        raise InputError(
            f"{name} could be one column with decimal commas, or two under a title. Say which, "
            "with --decimal , or --no-header."
        )
    return CsvLayout(
        separator=separator,
        decimal=decimal or _decimal_mark(data, is_numeric, separator, name),
        skipped_lines=rows[first - 1].last_line if first else 0,
        header=names,
        is_numeric=is_numeric,
        examples=[
            max(column, key=lambda cell: (bool(cell), not _is_number(cell)))
            for column in zip(*(row.cells for row in data), strict=True)
        ],
    )


def _rows(text: str, separator: str, name: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows, line = [], 1
    try:
        for cells in reader:
            if (row := _Row(line, reader.line_num, [cell.strip() for cell in cells])).n_filled:
                rows.append(row)
            if len(rows) == _SAMPLED_ROWS:
                break
            line = reader.line_num + 1
    except csv.Error as cause:
        # Under the wrong separator, a wide row is one overlong cell.
        if separator == ",":
            raise InputError(f"{name} cannot be read at line {line}: {cause}.") from cause
    return rows


def _width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _numeric_columns(rows: list[_Row]) -> list[bool]:
    """Judge each column by the later half of its filled cells, since headings come first."""
    width = _width(rows)
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    filled = (list(filter(None, column)) for column in columns)
    return [
        2 * sum(map(_is_number, cells[len(cells) // 2 :])) > (len(cells) + 1) // 2
        for cells in filled
    ]


def _header(
    rows: list[_Row], is_numeric: list[bool], name: str, stated: bool | None
) -> tuple[list[str] | None, int]:
    """Return the column names, if there are any, and the position of the first row of data."""

    def numbers(row: _Row) -> list[str]:
        if len(row.cells) != len(is_numeric):
            return []
        return [
            c for c, wanted in zip(row.cells, is_numeric, strict=True) if wanted and _is_number(c)
        ]

    first = next(
        (i for i, row in enumerate(rows) if 2 * len(numbers(row)) > sum(is_numeric)), len(rows) - 1
    )
    headings = [at for at, row in enumerate(rows[:first]) if _is_heading(row, is_numeric)]
    if headings and stated is not False:
        at = headings[-1]
        if at - 1 in headings and rows[at - 1].line + 1 == rows[at].line and len(is_numeric) > 2:
            raise InputError(
                f"Lines {rows[at - 1].line} and {rows[at].line} of {name} both hold text where "
                "numbers follow. Keep one header."
            )
        return rows[at].cells, at + 1
    if stated or (stated is None and _counts_columns(rows[first:], numbers, name)):
        if first + 1 == len(rows):
            raise InputError(f"{name} has a header and no rows.")
        return rows[first].cells, first + 1
    for row in rows[:first]:
        if row.n_filled > 1 or any(map(_is_number, row.cells)) or len(is_numeric) == 1:
            raise InputError(
                f"Line {row.line} of {name} is neither a header nor a row of {len(is_numeric)} "
                f"values: {row.cells[:5]!r:.100}. Mend or remove it, or if it is the header, give "
                "every column a name that is not a number."
            )
    return None, first


def _is_heading(row: _Row, is_numeric: list[bool]) -> bool:
    if len(row.cells) != len(is_numeric):
        return False
    # A data frame's index, which comes first, may have no name.
    cells = [cell for at, cell in enumerate(row.cells) if is_numeric[at] and (at or cell)]
    return bool(cells) and not any(c.lower() in _NO_VALUE or _is_number(c) for c in cells)


def _counts_columns(rows: list[_Row], numbers: Callable[[_Row], list[str]], name: str) -> bool:
    """Return whether the first row is 0, 1, 2 ..., as a data frame names unnamed columns."""
    cells = numbers(rows[0])
    if len(cells) < 2 or len(rows) == 1 or not all(map(str.isdigit, cells)):
        return False
    steps = [int(b) - int(a) for a, b in pairwise(cells)]
    counts = cells[0] in ("0", "1") and set(steps) == {1}
    stands_out = not any(all(map(str.isdigit, numbers(row))) for row in rows[1:])
    if counts and (stands_out or rows[0].cells[0] == ""):
        return True
    # Years and wavelengths rise, and are whole where the values below them are not.
    is_rising = stands_out and min(steps) > 0 and len(steps) > 1
    is_only_axis = _is_axis(cells) and not any(_is_axis(numbers(row)) for row in rows[1:])
    if counts or is_rising or is_only_axis:
        raise InputError(
            f"Line {rows[0].line} of {name} could be column names or data. "
            "Say which, with --header or --no-header."
        )
    return False


def _is_axis(cells: list[str]) -> bool:
    """Return whether these are years in order, or whole numbers in even steps."""
    if len(cells) < 2 or not all(map(str.isdigit, cells)):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    if min(steps) <= 0 <= max(steps):
        return False
    return all(int(cell) in _YEARS for cell in cells) or (len(steps) == 1 and len(cells) > 3)


def _decimal_mark(rows: list[_Row], is_numeric: list[bool], separator: str, name: str) -> str:
    marked = [
        (row.line, cell)
        for row in rows
        for cell, wanted in zip(row.cells, is_numeric, strict=True)
        if wanted and ("," in cell or "." in cell) and _is_number(cell)
    ]
    for _, cell in marked:
        if not _TWO_READINGS.fullmatch(cell):
            return "," if "," in cell else "."
    for line, cell in marked:
        if "," in cell or separator == ";":
            raise InputError(
                f"In line {line} of {name}, {cell} could have a decimal mark or a thousands mark. "
                "Name the decimal mark, with --decimal , or --decimal . and remove any other."
            )
    return "."
