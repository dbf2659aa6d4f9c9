"""Reading a CSV file in the layout that its first lines show."""

import gzip
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from scaleclust.core.errors import InputError
from scaleclust.storage.batches import Batch, Part, refuse_column
from scaleclust.storage.csv_layout import find_layout
from scaleclust.storage.roles import IDS, Reading, Roles

HEAD_BYTES = 2**22
_FEWEST_CELLS_WITH_TOTALS = 12


def csv_batches(file: Any, name: str, reading: Reading) -> Iterator[Batch]:
    if name.lower().endswith(".gz"):
        file = gzip.GzipFile(fileobj=file)
    head = file.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    layout = find_layout(head.decode("utf-8-sig"), name, reading.header, reading.decimal)
    file.seek(0)
    header = layout.header or [""] * len(layout.is_numeric)
    names = [given or f"column {i + 1}" for i, given in enumerate(header)]
    # A separator at the end of each line makes a last column, with no name and no values.
    padding = [
        n for n, *marks in zip(names, header, layout.examples, strict=True) if not any(marks)
    ]
    has_index = layout.header and not header[0] and names[0] not in padding
    index = {names[0]: not layout.is_numeric[0]} if has_index else {}
    filled = [n for n in names if n not in padding]
    roles = Roles.assign(filled, index, reading, name, is_named=layout.header is not None)
    for column in roles.features:
        if not layout.examples[position := names.index(column)]:
            raise InputError(
                f"Column {column!r} of {name} is empty in its first rows. Fill it, or leave it "
                "out by listing the others in --columns."
            )
        if not layout.is_numeric[position]:
            raise refuse_column(column, f"text such as {layout.examples[position]!r:.40}", name)
    numeric = {n for n, is_numeric in zip(names, layout.is_numeric, strict=True) if is_numeric}
    numeric = (numeric & {*roles.columns}) - {roles.beside.get(IDS)} | {*roles.features}
    batches = csv.open_csv(
        file,
        csv.ReadOptions(column_names=names, skip_rows=layout.skipped_lines, block_size=HEAD_BYTES),
        csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(" \t,;|") else "skip",
        ),
        csv.ConvertOptions(
            column_types={n: pa.float64() if n in numeric else pa.string() for n in names},
            # A lone "" is how an empty cell differs from a blank row.
            quoted_strings_can_be_null=len(names) > 1,
            decimal_point=layout.decimal,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    for batch in batches:
        yield Batch(_without_blank_rows(batch, padding, name), roles, name)


def without_totals(parts: Iterator[Part], file: str) -> Iterator[Part]:
    """Refuse a last row that adds up the others, as spreadsheets often have."""
    n_rows, sums, last = 0, np.zeros(1), np.zeros(1)
    for part in parts:
        with np.errstate(all="ignore"):
            n_rows, sums, last = (
                n_rows + len(part.rows),
                sums + part.rows.sum(axis=0),
                part.rows[-1],
            )
        yield part
    if (
        n_rows * len(last) > _FEWEST_CELLS_WITH_TOTALS
        and last.all()
        and np.allclose(sums, 2 * last, rtol=1e-4, atol=0)
    ):
        raise InputError(f"The last row of {file} is the total of the others. Remove it.")


def _without_blank_rows(batch: Any, padding: list[str], file: str) -> Any:
    for column in padding:
        if batch[column].null_count < len(batch):
            raise InputError(f"{file} has values in {column}, which starts out empty. Fill it.")
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(np.any([np.asarray(column.is_valid()) for column in batch.columns], axis=0))
