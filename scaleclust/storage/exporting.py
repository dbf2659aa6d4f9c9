"""Writing a result's ids, labels and confidence as Parquet or CSV, a part at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.errors import InputError, OutputError
from scaleclust.storage.formats import format_named
from scaleclust.storage.location import Location, explained
from scaleclust.storage.permissions import Restrictions, restrictions_of
from scaleclust.storage.publishing import keep_apart
from scaleclust.storage.results import StoredResult
from scaleclust.storage.single_files import staged_file

_PART_ROWS = 2**20
_FORMULA, _NEGATIVE_NUMBER = r"^[=+\-@\t\r]", r"^-\d+(\.\d+)?$"
_kernels: Any = compute


class Labelled(NamedTuple):
    """Rows to export."""

    n_rows: int
    read: Callable[[slice], dict[str, Array]]
    """Gives some rows' labels, confidence, any ids and any further columns."""
    classes: list[Any] | None
    """What each label stands for, if not for itself."""


def export_result(
    result: StoredResult, output: Location, *, overwrite: bool, levels: bool = False
) -> None:
    if "labels" not in result.attributes["arrays"]:
        raise InputError(f"{result.location} holds no labels. Export a fit or a prediction.")
    keep_apart(output, (result.location,))
    arrays = {n: result.array(n) for n in ("ids", "labels", "confidence") if result.has(n)}
    level_columns = _level_reader(result) if levels else lambda *_: {}

    def read(span: slice) -> dict[str, Array]:
        part = {name: result.read(array, span) for name, array in arrays.items()}
        return part | level_columns(span, part["labels"])

    classes = result.attributes["model"].get("label_values")
    rows = Labelled(result.attributes["n_rows"], read, classes)
    export_rows(rows, output, restrictions_of([result.location]), overwrite=overwrite)


def _level_reader(result: StoredResult) -> Callable[[slice, Array], dict[str, Array]]:
    """Return a function that gives some rows' levels, one of which is their labels."""
    if not result.has("level_table"):
        raise InputError(
            f"{result.location} holds no levels. A fit of the forest or linkage has them, and "
            "`scaleclust cut` adds them to one from an earlier release."
        )
    table = np.pad(result.values("level_table"), ((0, 1), (0, 0)), constant_values=-1)
    finest, labels_level = result.array("finest_level"), result.attributes["model"]["labels_level"]

    def read(span: slice, labels: Array) -> dict[str, Array]:
        columns = table.T[:, result.read(finest, span)]
        columns[labels_level] = labels
        return {f"level_{number}": column for number, column in enumerate(columns)}

    return read


def check_table_output(output: Location, *, overwrite: bool) -> None:
    if format_named(output.path) in (None, "npy") or output.path.lower().endswith(".gz"):
        raise OutputError(f"{output} must end in .parquet, .csv or .tsv to be a table.")
    with explained(f"write to {output}", OutputError):
        if output.children():
            raise OutputError(f"{output} is a folder. Remove it, or write elsewhere.")
        if output.is_file() and not overwrite:
            raise OutputError(f"{output} exists. Replace it with --overwrite.")


def export_rows(
    rows: Labelled, output: Location, restrictions: Restrictions, *, overwrite: bool
) -> None:
    check_table_output(output, overwrite=overwrite)
    with staged_file(output, restrictions) as staged:
        if format_named(output.path) == "parquet":
            _write(parquet.ParquetWriter, staged, _tables(rows))
        else:
            separator = "\t" if output.path.lower().endswith(".tsv") else ","
            options = csv.WriteOptions(delimiter=separator)
            _write(csv.CSVWriter, staged, map(_defused, _tables(rows)), write_options=options)


def _write(kind: Any, path: Path, tables: Iterator[Any], **options: Any) -> None:
    first = next(tables)
    with kind(path, first.schema, **options) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _tables(rows: Labelled) -> Iterator[Any]:
    classes = rows.classes
    for span in spans(even_bounds(rows.n_rows, _PART_ROWS)):
        part = rows.read(span)
        ids, labels = part.pop("ids", np.arange(span.start, span.stop)), part.pop("labels")
        if classes:
            labels = pa.array(classes).take(pa.array(labels, mask=labels < 0))
        ids = ids if ids.dtype.kind in "iu" else ids.astype(object)
        yield pa.table({"id": ids, "label": labels} | part)


def _defused(table: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type):
            matches = (
                _kernels.match_substring_regex(column, p) for p in (_FORMULA, _NEGATIVE_NUMBER)
            )
            quoted = _kernels.binary_join_element_wise("'", column, "")
            column = _kernels.if_else(_kernels.and_not(*matches), quoted, column)
        columns[name] = column
    return pa.table(columns)
