"""Making a result appear whole or not at all.

A result is written to a staging place and then takes the output's place: by a rename on disk, and
on an object store by the copies of `object_commit`.
"""

import json
import mimetypes
import os
import re
import uuid
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from scaleclust.core.errors import OutputError
from scaleclust.storage import object_commit
from scaleclust.storage.location import Location, explained
from scaleclust.storage.object_commit import ROOT, STAGING
from scaleclust.storage.permissions import Restrictions, restrict
from scaleclust.storage.tenancy import Tenancy, remove_abandoned

MARK = "scaleclust"
REJECTED = ".rejected"
_REPLACED = ".scaleclust-replaced"
_FILE_SUFFIX = re.compile(
    r"\.(parquet|parq|pq|pqt|orc|avro|feather|arrows?|ipc|lance|[ct]sv|psv|tab|txt|dat"
    r"|(nd|geo)?jsonl?|ya?ml|toml|xls[xmb]?|ods|db|sqlite3?|duckdb|dta|sav|sas7bdat|rds|rda(ta)?"
    r"|np[yz]|mat|mtx|h5(ad|mu)?|hdf5?|loom|nc4?|pkl|pickle|joblib|pth?|onnx|safetensors"
    r"|gz(ip)?|bz2|xz|zstd?|lz4|lzma|snappy|br|7z|tgz)$",
    re.IGNORECASE,
)


def keep_apart(output: Location, inputs: tuple[Location, ...]) -> None:
    for source in inputs:
        if source.holds(output) or output.holds(source):
            raise OutputError(f"The output {output} overlaps the input {source}. Write elsewhere.")


def is_unfinished(name: str) -> bool:
    """Return whether a folder's name is that of a result on its way in or out."""
    return STAGING in name or name.endswith(_REPLACED)


def _file_suffix(name: str) -> str | None:
    """Return a suffix that promises a file: a data format's, or a registered media type's."""
    suffix = Path(name).suffix.lower()
    # A new table holds Python's own list, which is the same on every machine.
    is_registered = len(suffix) > 3 and suffix in mimetypes.MimeTypes().types_map[True]
    return suffix if is_registered or _FILE_SUFFIX.search(name) else None


def check_output(output: Location, *, overwrite: bool) -> None:
    """Refuse an output that would harm other data, after mending an interrupted replacement."""
    if suffix := _file_suffix(output.name):
        raise OutputError(
            f"{output} is named like a {suffix} file, but a result is a Zarr folder. End its "
            "name in .zarr; `scaleclust export` makes a table of a result."
        )
    with explained(f"write to {output}", OutputError):
        if output.is_local:
            _restore_folder(output)
        else:
            object_commit.restore(output)
        _require_replaceable(output, overwrite)


@contextmanager
def publishing(
    output: Location, restrictions: Restrictions, *, overwrite: bool
) -> Generator[Location]:
    """Yield a staging place, and make what the block writes there the output.

    `restrictions` are those of the inputs.
    """
    check_output(output, overwrite=overwrite)
    attempt = uuid.uuid4().hex
    if output.is_local:
        staged = _staged_folder(output, attempt, restrictions, overwrite)
    else:
        require_replaceable = partial(_require_replaceable, output, overwrite)
        staged = object_commit.staged(output, attempt, require_replaceable)
    with explained(f"write to {output}", OutputError), staged as staging:
        yield staging


@contextmanager
def _staged_folder(
    output: Location, attempt: str, restrictions: Restrictions, overwrite: bool
) -> Generator[Location]:
    remove_abandoned(output.parent, output.name + STAGING)
    staging = output.beside(STAGING + attempt)
    try:
        tenancy = Tenancy(staging)
        try:
            restrict(Path(staging.path), output, restrictions)
            yield staging
        finally:
            tenancy.end()
        restrict(Path(staging.path), output, restrictions)
        _rename_folder(staging, output, overwrite)
    except BaseException:
        staging.remove()
        raise


def _require_replaceable(output: Location, overwrite: bool) -> None:
    if output.is_local:
        path = Path(output.path)
        entries = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
        is_file = path.is_file()
    else:
        entries = {name.partition("/")[0] for name in output.names()}
        is_file = output.read() is not None
    if not (entries or is_file):
        return
    if (arrays := _arrays_of(output)) is None:
        raise OutputError(f"{output} exists and is not a scaleclust result. Write elsewhere.")
    if not overwrite:
        raise OutputError(
            f"{output} already holds a result. Replace it with --overwrite, or overwrite=True."
        )
    if foreign := sorted(entries - {ROOT, ".DS_Store", *arrays}):
        raise OutputError(
            f"{output} also holds {foreign[0]}, which replacing the result would delete. "
            "Move it, or write elsewhere."
        )


def _arrays_of(output: Location) -> list[str] | None:
    """Return the names of a result's arrays, or None if this is no result."""
    if output.is_local and not Path(output.path).is_dir():
        return None
    try:
        attributes = json.loads((output / ROOT).read() or "{}")["attributes"]
        return list(attributes["arrays"]) if MARK in attributes else None
    except (ValueError, KeyError, TypeError):
        return None


def _is_result(output: Location) -> bool:
    return _arrays_of(output) is not None


def _rename_folder(staging: Location, output: Location, overwrite: bool) -> None:
    new, target = Path(staging.path), Path(output.path)
    for path in [*new.rglob("*"), new]:
        _flush(path)
    with _locked(target.parent):
        _require_replaceable(output, overwrite)
        replaced = output.beside(_REPLACED)
        if _is_result(output):
            target.rename(replaced.path)
        new.rename(target)
        _flush(target.parent)
        if _is_result(replaced):
            replaced.remove()


def _restore_folder(output: Location) -> None:
    replaced, target = output.beside(_REPLACED), Path(output.path)
    if _is_result(replaced):
        with _locked(target.parent):
            if target.exists():
                replaced.remove()
            else:
                Path(replaced.path).rename(target)
    parent = next(folder for folder in target.parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise OutputError(f"Cannot write to {output}: {parent} is not a writable folder.")


@contextmanager
def _locked(folder: Path) -> Generator[None]:
    """Let one job at a time swap results in a folder. The lock dies with its process."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems refuse to lock folders; a rename still has one winner there.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
