"""Which files make up a table, and the folders whose files are not the table's rows."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath

from scaleclust.core.errors import InputError
from scaleclust.storage.formats import format_named, format_of
from scaleclust.storage.location import Location, explained

_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
# In these formats a log says which files, and which of their rows, are current.
_LOGS = {
    "a Delta Lake table": re.compile(r"(^|/)_delta_log/"),
    "an Iceberg table": re.compile(r"(^|/)metadata/v?\d+[^/]*\.metadata\.json(\.gz)?$"),
    "a Hudi table": re.compile(r"(^|/)\.hoodie(/|_partition_metadata)"),
    "a Paimon table": re.compile(r"(^|/)snapshot/snapshot-\d+$"),
    "the output of a Spark stream": re.compile(r"(^|/)_spark_metadata/"),
}
_LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata", "snapshot", "_spark_metadata")
_INSIDE_A_TABLE = re.compile(r"data|bucket-\d+|[^=]+=.*")
_WORK_FOLDER = re.compile(r"_temporary|__magic.*|\.spark-staging-.*|\.hive-staging.*")
_HIVE_GENERATION = re.compile(r"(base|(delete_)?delta)_\d{7,}(_\w+)?")
_MARKER = re.compile(r"[A-Z_]+|done|ready|success|.*\$folder\$")
_PART_SUFFIX = re.compile(r"(\.(c?\d+|pqt|snappy|gz|gzip|zst|zstd|lz4|br|brotli))?", re.IGNORECASE)


def table_files(location: Location) -> list[Location]:
    """Return the table file at a location, or the Parquet files under it; for Zarr, nothing."""
    with explained(f"open {location}", InputError):
        if location.is_file():
            if format_of(location) is None:
                raise InputError(
                    f"{location} is a kind of file that cannot be read. Convert it to Zarr, "
                    "Parquet, CSV or .npy; for AnnData, use its write_zarr."
                )
            return [location]
        if any((location / mark).is_file() for mark in _ZARR_MARKS):
            return []
        if location.is_local and not Path(location.path).is_dir():
            return []
        names = sorted(location.names(), key=_in_natural_order)
        if not (names or location.is_local):
            return []
        _require_no_log(location, names)
        _require_finished(location, names)
        removed = _removed_by_commits(location, names)
        parts = [name for name in names if name not in removed and _is_part(location, name)]
        _require_one_generation(location, parts)
        _require_no_damaged_part(location, sorted({*names} - removed - {*parts}), parts)
    if not parts:
        held = f"It holds {', '.join(names[:3])}." if names else "It is empty."
        raise InputError(
            f"The folder {location} is neither Zarr nor a folder of Parquet files. {held} "
            "Name one file or array."
        )
    return [location / name for name in parts]


def _require_no_log(location: Location, names: list[str]) -> None:
    """Look for a log in the folder, and in the folders of which it is a partition."""
    names, folder = list(names), location
    while _INSIDE_A_TABLE.fullmatch(folder.name):
        folder = folder.parent
        # The user may have no right to list what lies above the input.
        with suppress(InputError), explained("list", InputError):
            for log in set(_LOG_FOLDERS).intersection(folder.children()):
                names += [f"{log}/{name}" for name in (folder / log).names()]
    for kind, log_file in _LOGS.items():
        if any(map(log_file.search, names)):
            raise InputError(
                f"{location} holds {kind}, or part of one, whose files may include deleted and "
                "outdated rows. Write its current rows to plain Parquet with that format's own "
                "reader, and cluster those."
            )


def _require_finished(location: Location, names: list[str]) -> None:
    """Hadoop's committers remove their work folders, and write _SUCCESS, when a job is done."""
    present = set(names)
    for name in (*names, *location.children()):
        path = PurePosixPath(name)
        for step in (path, *path.parents):
            if _WORK_FOLDER.fullmatch(step.name):
                # A job that appends or overwrites leaves the last one's _SUCCESS in place.
                if step != path and name in present and not _is_hidden(path.name):
                    raise _unfinished(location, f"data in {step}")
                commit = "_SUCCESS"
            elif step.name.startswith("_started_"):
                commit = step.name.replace("_started_", "_committed_")
            else:
                continue
            if str(step.with_name(commit)) not in present:
                raise _unfinished(location, f"{step} and no {commit}")


def _unfinished(location: Location, sign: str) -> InputError:
    return InputError(
        f"{location} is the output of an unfinished Spark or Hadoop job: it has {sign}. Let that "
        "job finish, or run it again. If the other files are complete, remove what it left."
    )


def _require_one_generation(location: Location, parts: list[str]) -> None:
    """Only Hive's metastore knows which of a transactional table's folders are current."""
    members = defaultdict(set)
    for path in map(PurePosixPath, parts):
        for step in (path, *path.parents[:-1]):
            members[step.parent].add(step.name)
    for names in map(sorted, members.values()):
        if len(names) > 1 and any(map(_HIVE_GENERATION.fullmatch, names)):
            raise InputError(
                f"{location} holds a Hive transactional table, whose {names[0]} and {names[1]} may "
                "include deleted and outdated rows. Write its current rows to plain Parquet with "
                "Hive, and cluster those."
            )


def _require_no_damaged_part(location: Location, others: list[str], parts: list[str]) -> None:
    """A part with no suffix is known by its first bytes, which a failed copy may lack."""
    patterns = {_without_numbers(name) for name in parts}
    folders = {folder for name in (*others, *parts) for folder in PurePosixPath(name).parents}
    for name in others if parts else ():
        path = PurePosixPath(name)
        if _is_hidden(name) or path in folders or _MARKER.fullmatch(path.name):
            continue
        if _PART_SUFFIX.fullmatch(path.suffix):
            with (location / name).open() as file:
                if not file.read(1) or _without_numbers(name) in patterns:
                    raise InputError(
                        f"{location / name} seems to be a part of the table, but is empty or "
                        "damaged. Copy it again, or remove it if it holds no rows."
                    )


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", PurePosixPath(name).name)


def _is_hidden(name: str) -> bool:
    """Writers keep their logs and unfinished parts under such names."""
    return any(step.startswith(("_", ".")) for step in name.split("/"))


def _removed_by_commits(location: Location, names: list[str]) -> set[str]:
    """Databricks leaves overwritten parts in place, and lists them in a commit file."""
    removed = set()
    for path in map(PurePosixPath, names):
        if re.fullmatch(r"_committed_\d+", path.name):
            try:
                commit = json.loads((location / str(path)).read() or "{}")
            except ValueError as cause:
                raise InputError(f"{location / str(path)} is damaged. Write it again.") from cause
            removed.update(str(path.parent / part) for part in commit.get("removed", ()))
    return removed


def _is_part(location: Location, name: str) -> bool:
    if _is_hidden(name) or format_of(location / name) != "parquet":
        return False
    if not (format_named(name) or _PART_SUFFIX.fullmatch(PurePosixPath(name).suffix)):
        raise InputError(
            f"{location / name} holds Parquet, but by its name may be a backup or an unfinished "
            "copy. Remove it, or end its name in .parquet."
        )
    return True


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    """Sort part.2 before part.10."""
    return [(len(run) * run.isdigit(), run) for run in re.split(r"(\d+)", name)]
