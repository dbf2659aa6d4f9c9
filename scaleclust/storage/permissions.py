"""Keeping a local output no more readable than the files that it was made from."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from scaleclust.storage.location import Location

_ACL = "system.posix_acl_access"


class Restriction(NamedTuple):
    """A file or folder that not every user of the machine may read."""

    group: int | None = None
    """The group that still may, beside the owner."""
    folder: str | None = None
    """Set for a folder above the input, which protects an output inside it as well."""


Restrictions: TypeAlias = tuple[Restriction, ...]


def restrictions_of(locations: Iterable[Location]) -> Restrictions:
    """Return what keeps other users from reading everything at these locations."""
    found = set()
    for location in locations:
        if not location.is_local:
            # Reading an object takes credentials, which the machine's other users may lack.
            found.add(Restriction())
            continue
        path = Path(location.path)
        found.update(_restriction(entry) for entry in _tree(path))
        found.update(_restriction(folder, str(folder)) for folder in path.parents)
    return tuple(filter(None, found))


def restrict(staged: Path, output: Location, restrictions: Restrictions) -> None:
    """Close a staged file or folder to all who may not read its inputs or what it replaces."""
    groups = {
        each.group
        for each in restrictions + restrictions_of([output])
        if each.folder is None or not Path(output.path).is_relative_to(each.folder)
    }
    if not groups:
        return
    shared_group = groups.pop() if len(groups) == 1 else None
    for path in _tree(staged):
        if shared_group is not None:
            with suppress(OSError):  # the user need not belong to that group
                os.chown(path, -1, shared_group)
        status = path.stat()
        allowed = 0o2770 if status.st_gid == shared_group else 0o2700
        # A disk that has no modes refuses, and its mount options decide who reads.
        with suppress(PermissionError):
            path.chmod(status.st_mode & allowed)


def _tree(root: Path) -> Iterator[Path]:
    yield root
    yield from root.rglob("*")


def _restriction(path: Path, folder: str | None = None) -> Restriction | None:
    try:
        status = path.stat()
    except OSError:
        return None
    is_folder = stat.S_ISDIR(status.st_mode)
    group_may = status.st_mode & (stat.S_IXGRP if is_folder else stat.S_IRGRP)
    others_may = status.st_mode & (stat.S_IXOTH if is_folder else stat.S_IROTH)
    if group_may and others_may:
        return None
    return Restriction(status.st_gid if group_may and not _has_acl(path) else None, folder)


def _has_acl(path: Path) -> bool:
    """Under an access control list, the group's bits are a mask and grant the group nothing."""
    with suppress(AttributeError, OSError):
        return _ACL in os.listxattr(path)
    return False
