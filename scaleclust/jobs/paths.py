"""Which paths a job may read and write."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from scaleclust.core.errors import InputError, ParameterError

_NAME = r"[A-Za-z][\w-]{0,62}"
_LONGEST_PATH = 1024


@dataclass(frozen=True)
class Roots:
    """Only paths under the operator's roots, as `relative/path` or `ROOT_NAME:relative/path`."""

    places: dict[str, str]
    """By name, a real absolute path or an s3:// prefix. The first is the default."""
    writable: frozenset[str]
    private: tuple[str, ...] = ()
    """Real paths that no job may touch, even under a root."""

    @classmethod
    def parse(cls, writable: list[str], read_only: list[str], private: list[Path]) -> "Roots":
        """Each root is NAME=PATH. With no writable one, that is the working directory."""
        writable, places = writable or [f"default={Path.cwd()}"], {}
        for root in (*writable, *read_only):
            named = re.fullmatch(rf"({_NAME})=(.+)", root)
            name, place = named.groups() if named else ("default", root)
            if name in places:
                raise ParameterError(f"Two roots are named {name}. Give each as NAME=PATH.")
            if re.fullmatch(r"s3://[^@?#]+", place):
                places[name] = place.rstrip("/")
            elif Path(place).is_dir():
                places[name] = os.path.realpath(place)
            else:
                raise ParameterError(f"The root {name} is neither a folder nor an s3:// prefix.")
        return cls(
            places, frozenset(list(places)[: len(writable)]), tuple(map(os.path.realpath, private))
        )

    def resolve(self, path: str, *, for_writing: bool = False) -> str:
        """Return where a job's path leads. The errors do not repeat it: it may hold a password."""
        if not path.strip():
            raise InputError("A path is empty. Give one, or leave that setting out.")
        named = re.fullmatch(rf"({_NAME}):(.*)", path, re.DOTALL)
        name, relative = named.groups() if named else (next(iter(self.places)), path)
        parts = [part for part in relative.split("/") if part not in ("", ".")]
        is_plain = relative.isprintable() and not re.search(r"^[/~]|://|::|[\\?#]", relative)
        if not is_plain or "::" in path or ".." in parts or len(path) > _LONGEST_PATH:
            raise InputError(
                "A job's paths must be relative, or ROOT_NAME:relative/path, with no '..', URL or "
                f"special character, and of at most {_LONGEST_PATH} characters."
            )
        if name not in self.places:
            raise InputError(f"There is no root named {name}. The roots: {', '.join(self.places)}.")
        if for_writing and (name not in self.writable or not parts):
            roots = ", ".join(sorted(self.writable))
            raise InputError(f"The output must lie inside a writable root: {roots}.")
        place = "/".join([self.places[name], *parts])
        return place if place.startswith("s3://") else self._confined(place, for_writing)

    def to_read(self, path: str) -> str:
        """Also refuse a folder that holds a link to somewhere outside the roots."""
        place = self.resolve(path)
        waiting, seen = [place], {place}
        while waiting:
            for folder, folders, files in os.walk(waiting.pop()):
                for link in filter(Path.is_symlink, (Path(folder, n) for n in (*folders, *files))):
                    if (target := self._confined(str(link), False)) not in seen:
                        seen.add(target)
                        waiting.append(target)
        return place

    def to_write(self, path: str) -> str:
        return self.resolve(path, for_writing=True)

    def _confined(self, place: str, for_writing: bool) -> str:
        real = Path(os.path.realpath(place))
        # The innermost root decides, so a read-only root may lie inside a writable one.
        around = [name for name, root in self.places.items() if real.is_relative_to(root)]
        name = max(around, key=lambda each: len(self.places[each]), default=None)
        is_refused = for_writing and (
            name not in self.writable or str(real) == self.places[name or ""]
        )
        if name is None or is_refused or any(map(real.is_relative_to, self.private)):
            raise InputError(
                "A path, or a link on it or inside it, leads outside the allowed roots."
            )
        return str(real)
