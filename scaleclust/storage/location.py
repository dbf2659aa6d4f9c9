"""A folder on disk or a prefix on S3."""

import errno
import io
import os
import posixpath
import re
import shutil
import stat
import time
import uuid
from collections.abc import Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

import numpy as np
import obstore
from obstore.exceptions import BaseError, GenericError, PreconditionError
from obstore.store import S3Store
from zarr import storage
from zarr.abc.store import Store

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ResourceError, ScaleclustError
from scaleclust.storage import buckets

_BUFFER_BYTES = 2**22
_DELETE_PAUSES = (0.1, 0.4, 1.6)  # seconds: about as patient as obstore's own retries


class Version(NamedTuple):
    content: bytes
    e_tag: str


class Confinement(Protocol):
    """Says where a path leads, or refuses it."""

    def to_read(self, path: str) -> str: ...

    def to_write(self, path: str) -> str: ...


_confinement: ContextVar[Confinement | None] = ContextVar("confinement", default=None)


@contextmanager
def confined(confinement: Confinement) -> Generator[None]:
    """Pass every path that `Location.parse` meets inside the block through the confinement."""
    token = _confinement.set(confinement)
    try:
        yield
    finally:
        _confinement.reset(token)


@dataclass(frozen=True)
class Location:
    """An absolute path, or a key prefix in a bucket. It carries no credentials."""

    path: str
    bucket: str | None = None

    @classmethod
    def parse(cls, where: str | os.PathLike[str], *, for_writing: bool = False) -> "Location":
        """This is the only way from a user's text to storage, so no path escapes `confined`."""
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if not text.strip():
            raise InputError("A path is empty. Give one, or leave that setting out.")
        if confinement := _confinement.get():
            text = confinement.to_write(text) if for_writing else confinement.to_read(text)
        if any(character < " " for character in text):
            raise InputError(f"The path {text!r} holds a control character. Rename it.")
        if "://" not in text:
            return cls(os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111 - Path's can raise
        url = urlsplit(text)
        if url.scheme == "file":
            return cls.parse(unquote(url.path), for_writing=for_writing)
        key = url.path.strip("/")
        if (
            url.scheme != "s3"
            or "@" in url.netloc
            or url.query
            or url.fragment
            or not (url.netloc and key)
        ):
            raise InputError(
                f"This {url.scheme}:// address is not supported. Give a path or s3://BUCKET/KEY, "
                "with credentials in the AWS_* environment variables."
            )
        return cls(key, url.netloc)

    def __str__(self) -> str:
        return self.path if self.bucket is None else f"s3://{self.bucket}/{self.path}"

    __fspath__ = __str__

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self.path, name.strip("/")), self.bucket)

    @property
    def is_local(self) -> bool:
        return self.bucket is None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.path.rpartition("/")[0] or ("/" if self.is_local else ""), self.bucket)

    def beside(self, suffix: str) -> "Location":
        """Return the sibling whose name is this one's plus `suffix`."""
        return Location(self.path + suffix, self.bucket)

    def holds(self, other: "Location") -> bool:
        """Return whether `other` is this location or lies inside it."""
        return self.bucket == other.bucket and Path(other.path).is_relative_to(self.path)

    @property
    def objects(self) -> S3Store:
        """The bucket in which `path` is a key. Local files never go through obstore."""
        assert self.bucket is not None
        return buckets.shared_client(self.bucket)

    def zarr_store(self, *, read_only: bool) -> Store:
        if self.bucket is None:
            return storage.LocalStore(self.path, read_only=read_only)
        return buckets.ZarrStore(S3Store(self.bucket, prefix=self.path), read_only=read_only)

    def read(self) -> bytes | None:
        """Return the object at this very location, if there is one."""
        if not self.is_local:
            version = self.read_version()
            return None if version is None else version.content
        try:
            return Path(self.path).read_bytes()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None

    def read_version(self) -> Version | None:
        """Return an object in a bucket with its ETag, if there is one."""
        try:
            response = obstore.get(self.objects, self.path)
        except FileNotFoundError:
            return None
        e_tag = response.meta["e_tag"] or ""
        return Version(bytes(response.bytes()), e_tag)

    def is_file(self) -> bool:
        if self.is_local:
            return Path(self.path).is_file()
        try:
            return bool(obstore.head(self.objects, self.path))
        except FileNotFoundError:
            return False

    def open(self) -> BinaryIO:
        """Open the object at this very location for reading."""
        if self.is_local:
            return Path(self.path).open("rb")
        return io.BufferedReader(_RangeReader(self), _BUFFER_BYTES)

    def children(self) -> list[str]:
        """Return the names of the folders directly under this location."""
        if self.is_local:
            folder = Path(self.path)
            return (
                [entry.name for entry in folder.iterdir() if entry.is_dir()]
                if folder.is_dir()
                else []
            )
        listed = obstore.list_with_delimiter(self.objects, self.path or None)
        return [prefix.rpartition("/")[2] for prefix in listed["common_prefixes"]]

    def read_range(self, start: int, stop: int) -> Array:
        """Return some of the object's bytes, as a writable array."""
        if self.is_local:
            return np.fromfile(self.path, np.uint8, stop - start, offset=start)
        fetched = obstore.get_range(self.objects, self.path, start=start, end=stop)
        return np.frombuffer(memoryview(fetched), np.uint8).copy()

    def write(self, *parts: bytes | memoryview, mode: int = 0o666) -> None:
        """Store the parts as one object. It appears whole, also if a retried task races us."""
        if not self.is_local:
            obstore.put(self.objects, self.path, b"".join(parts))
            return
        partial = Path(f"{self.path}.{uuid.uuid4().hex}")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb", opener=lambda *where: os.open(*where, mode)) as file:
                file.writelines(parts)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def names(self) -> Iterator[str]:
        """Yield the key of every object under this location, relative to it."""
        if self.is_local:
            yield from _files_under(Path(self.path), frozenset())
            return
        prefix = self.path + "/"
        for batch in obstore.list(self.objects, prefix, chunk_size=1000):
            yield from (entry["path"].removeprefix(prefix) for entry in batch)

    def versions(self) -> dict[str, Hashable]:
        """Return, for each object under this location, a value that changes when it is written."""
        if not self.is_local:
            prefix = self.path + "/"
            listed = obstore.list(self.objects, prefix, chunk_size=1000).collect()
            return {entry["path"].removeprefix(prefix): entry["e_tag"] for entry in listed}
        versions: dict[str, Hashable] = {}
        for name in self.names():
            with suppress(FileNotFoundError):
                status = Path(self.path, name).stat()
                versions[name] = (status.st_size, status.st_mtime_ns)
        return versions

    def link(self, other: "Location") -> None:
        """Give a local file a second name, or on a disk that has no links, a copy."""
        Path(other.path).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(self.path, other.path)
        except OSError:
            shutil.copyfile(self.path, other.path)

    def delete(self) -> None:
        """Delete the object at this very location."""
        if self.is_local:
            Path(self.path).unlink(missing_ok=True)
        else:
            obstore.delete(self.objects, self.path)

    def delete_version(self, e_tag: str) -> None:
        """Delete an object in a bucket, but never one that has since taken its place."""
        assert self.bucket is not None
        client = buckets.conditional_client(self.bucket, e_tag)
        with suppress(FileNotFoundError, PreconditionError):
            for pause in _DELETE_PAUSES:
                with suppress(GenericError):
                    obstore.delete(client, self.path)
                    return
                time.sleep(pause)
                # Some stores ignore the condition, so a repeat must not be blind.
                if obstore.head(self.objects, self.path)["e_tag"] != e_tag:
                    return
            obstore.delete(client, self.path)

    def remove(self) -> None:
        """Delete everything under this location."""
        if self.is_local:
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            obstore.delete(self.objects, [(self / name).path for name in self.names()])


def _files_under(folder: Path, above: frozenset[tuple[int, int]]) -> Iterator[str]:
    """Follow links, and pass over broken ones and whatever is removed meanwhile."""
    try:
        status = folder.stat()
        entries = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return
    identity = (status.st_dev, status.st_ino)
    if identity in above:
        raise OSError(errno.ELOOP, "A link leads back to a folder above it", str(folder))
    for entry in entries:
        try:
            mode = entry.stat().st_mode
        except FileNotFoundError:
            continue
        if stat.S_ISDIR(mode):
            yield from (f"{entry.name}/{name}" for name in _files_under(entry, above | {identity}))
        elif stat.S_ISREG(mode):
            yield entry.name


class _RangeReader(io.RawIOBase):
    """obstore's own reader lacks the methods that pyarrow and gzip expect of a file."""

    def __init__(self, location: Location) -> None:
        self._file = obstore.open_reader(location.objects, location.path)

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        content = memoryview(self._file.read(min(len(buffer), self._file.size - self._file.tell())))
        buffer[: len(content)] = content
        return len(content)


@contextmanager
def explained(action: str, error: type[ScaleclustError]) -> Generator[None]:
    """Report a refusal by the disk or the object store as `error`."""
    try:
        yield
    except (OSError, BaseError) as cause:
        reason = without_secrets(str(cause).strip().partition("\n")[0])
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise ResourceError(f"Cannot {action}: {reason}. Free some space.") from cause
        # An object store's own error may quote credentials, so it is left out of the traceback.
        raise error(f"Cannot {action}: {reason}") from (
            cause if isinstance(cause, OSError) and cause.errno else None
        )


def without_secrets(text: str) -> str:
    """Blank out the AWS credentials of this process, and any password in a URL."""
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID"):
        if secret := os.environ.get(name):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return re.sub(r"(?<=://)[^/\s@]+@", "***@", text)
