"""Writing a result's ids, labels and confidence as Parquet or CSV, a part at a time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import obstore
import pyarrow as pa
from pyarrow import compute, csv, parquet

from scaleclust.core.arrays import even_bounds, spans
from scaleclust.core.errors import InputError, OutputError
from scaleclust.storage.formats import format_named
from scaleclust.storage.location import Location, explained
from scaleclust.storage.publishing import keep_apart
from scaleclust.storage.results import StoredResult

_PART_ROWS = 2**20
_FORMULA, _NEGATIVE_NUMBER = r"^[=+\-@\t\r]", r"^-\d+(\.\d+)?$"
_kernels: Any = compute


def export_result(result: StoredResult, output: Location, *, overwrite: bool) -> None:
    """Write a file that appears whole or not at all."""
    if "labels" not in result.attributes["arrays"]:
        raise InputError(f"{result.location} holds no labels. Export a fit or a prediction.")
    if (kind := format_named(output.path)) in (None, "npy") or output.path.lower().endswith(".gz"):
        raise OutputError(f"{output} must end in .parquet, .csv or .tsv.")
    keep_apart(output, (result.location,))
    with explained(f"write to {output}", OutputError):
        if output.is_file() and not overwrite:
            raise OutputError(f"{output} exists. Replace it with --overwrite.")
        beside = Path(output.path).parent if output.is_local else None
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".scaleclust-export-", dir=beside) as folder:
            staged = Path(folder, "table")
            if kind == "parquet":
                _write(parquet.ParquetWriter, staged, _tables(result))
            else:
                separator = "\t" if output.path.lower().endswith(".tsv") else ","
                options = csv.WriteOptions(delimiter=separator)
                _write(csv.CSVWriter, staged, map(_defused, _tables(result)), write_options=options)
            if output.is_local:
                staged.replace(output.path)
            else:
                obstore.put(output.objects, output.path, staged)


def _write(kind: Any, path: Path, tables: Iterator[Any], **options: Any) -> None:
    first = next(tables)
    with kind(path, first.schema, **options) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _tables(result: StoredResult) -> Iterator[Any]:
    names = [n for n in ("ids", "labels", "confidence") if n in result.attributes["arrays"]]
    arrays = {name: result.array(name) for name in names}
    classes = result.attributes["model"].get("label_values")
    for span in spans(even_bounds(result.attributes["n_rows"], _PART_ROWS)):
        part = {name: result.read(array, span) for name, array in arrays.items()}
        ids, labels = part.get("ids", np.arange(span.start, span.stop)), part["labels"]
        if classes:
            labels = pa.array(classes).take(pa.array(labels, mask=labels < 0))
        ids = ids if ids.dtype.kind in "iu" else ids.astype(object)
        yield pa.table({"id": ids, "label": labels, "confidence": part["confidence"]})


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
