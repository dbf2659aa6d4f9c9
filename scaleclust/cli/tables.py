"""`scaleclust import` and `scaleclust export`."""

from typing import Annotated

from cyclopts import Parameter

from scaleclust.cli.show import show
from scaleclust.jobs.job import Table
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult
from scaleclust.storage.roles import Reading
from scaleclust.telemetry.progress import show_progress

_PLAIN_TABLE = Table()


def import_(
    file: str,
    output: str,
    /,
    *,
    table: Annotated[Table, Parameter(name="*")] = _PLAIN_TABLE,
    keep: tuple[str, ...] = (),
    overwrite: bool = False,
) -> None:
    """Convert Parquet, CSV or .npy to Zarr, in memory that does not grow with the file.

    Parameters
    ----------
    file
        A file, or a folder of Parquet files.
    output
        The Zarr group to write.
    keep
        A column to store beside the rows, such as true classes. It may be given several times.
    overwrite
        Replace an earlier import, once the new one is whole.
    """
    from scaleclust.jobs.tables import import_table

    reading = Reading(
        key=table.key,
        columns=table.columns or (),
        ids=table.ids,
        beside=keep,
        header=table.header,
        decimal=table.decimal,
    )
    with show_progress():
        import_table(file, output, reading, overwrite=overwrite)
    show(output)


def export(result: str, file: str, /, *, levels: bool = False, overwrite: bool = False) -> None:
    """Write a result's ids, labels and confidence as a table.

    Parameters
    ----------
    result
        A stored fit or prediction.
    file
        A path that ends in .parquet, .csv or .tsv.
    levels
        Add the nested levels, from coarse to fine, as the columns level_0, level_1 and so on.
    overwrite
        Replace the file if it exists.
    """
    from scaleclust.storage.exporting import export_result

    stored = StoredResult.open(Location.parse(result))
    export_result(stored, Location.parse(file), overwrite=overwrite, levels=levels)
    print(file)
