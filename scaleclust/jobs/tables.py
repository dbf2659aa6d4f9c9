"""Bringing a table into Zarr, and a result's labels out of it."""

from scaleclust.core import events
from scaleclust.core.errors import InputError
from scaleclust.runtime.stage import Stage
from scaleclust.storage.importing import write_parts
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import restrictions_of
from scaleclust.storage.publishing import keep_apart, publishing
from scaleclust.storage.roles import Reading
from scaleclust.storage.table_files import table_files
from scaleclust.storage.tables import read_parts


def import_table(path: str, output: str, reading: Reading, *, overwrite: bool) -> None:
    source, target = Location.parse(path), Location.parse(output)
    if not (files := table_files(source)):
        if source.children():
            raise InputError(f"{source} is Zarr already, and needs no import.")
        raise InputError(
            f"There is no Parquet, CSV or .npy file, nor a folder of Parquet files, at {source}."
        )
    keep_apart(target, (source,))
    with (
        Stage.running("table", "import", None, events.emit),
        publishing(target, restrictions_of([source]), overwrite=overwrite) as staging,
    ):
        write_parts(staging, read_parts(source, files, reading))
