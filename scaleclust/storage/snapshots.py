"""Noticing that an input was rewritten while it was first read."""

from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import obstore

from scaleclust.core.errors import InputError
from scaleclust.storage.location import Location, explained

_ZARR_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup")


class Snapshot(NamedTuple):
    """The version of a file, or of each file in a folder. Files may be added to that."""

    location: Location
    versions: dict[str, Hashable]

    @classmethod
    def take(cls, location: Location) -> "Snapshot":
        with explained(f"list {location}", InputError):
            if not location.is_file():
                found = location.versions().items()
                return cls(location, {n: v for n, v in found if not n.endswith(_ZARR_METADATA)})
            if location.is_local:
                status = Path(location.path).stat()
                return cls(location, {"": (status.st_size, status.st_mtime_ns)})
            return cls(location, {"": obstore.head(location.objects, location.path)["e_tag"]})

    def only(self, files: list[Location]) -> "Snapshot":
        names = {file.path.removeprefix(self.location.path).lstrip("/") for file in files}
        return self._replace(versions={name: self.versions.get(name) for name in names})

    def require_unchanged(self) -> None:
        if not self.versions.items() <= Snapshot.take(self.location).versions.items():
            raise changed_input(str(self.location))


def changed_input(name: str) -> InputError:
    return InputError(
        f"{name} changed while the job was reading it. Run the job again once it has been "
        "written, or on a copy."
    )
