"""Finished stages, kept in scratch so that the same job can skip them after a failure."""

import hashlib
import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from scaleclust.core import events
from scaleclust.core.errors import CorruptDataError, ResourceError
from scaleclust.core.version import __version__
from scaleclust.runtime import settings, sinks, space
from scaleclust.runtime.blocks import Blocks
from scaleclust.storage import scratch
from scaleclust.storage.location import Location, explained

if TYPE_CHECKING:
    from scaleclust.runtime.runtime import Runtime

Value = TypeVar("Value")

KEPT_SECONDS = 7 * 86400
_PREFIX, _WRITTEN = "scaleclust-checkpoints-", "written"
_finished: ContextVar[list[Callable[[], None]] | None] = ContextVar("finished", default=None)


class Checkpoints:
    """A stage's key hashes the release, the job, all that it has read so far, and its name."""

    def __init__(self, job: Any, scratch: Location | None) -> None:
        # Users who share a scratch folder cannot enter each other's checkpoints.
        user = os.getuid() if scratch is None or scratch.is_local else None
        self._key = hashlib.sha256(
            json.dumps([__version__, _code_digest(), user, job], sort_keys=True).encode()
        )
        self._scratch, self._name = scratch, _PREFIX + self._key.hexdigest()[:32]
        self._uses: Counter[str] = Counter()
        self._written: dict[str, list[str]] = {}
        self._is_in_use = False
        self._saved_at = time.monotonic()

    def depend_on(self, values: Any) -> None:
        self._key.update(scratch.digest(values))

    def slot(self, name: str) -> str:
        self._uses[name] += 1
        return f"{name}-{self._uses[name]}-{self._key.hexdigest()[:32]}".replace(" ", "-")

    def restore(self, runtime: "Runtime", slot: str) -> tuple[Any] | None:
        """Return what was saved, in a tuple. Its blocks are copied out, and so checked."""
        name = slot.rsplit("-", 2)[0].replace("-", " ")
        try:
            with explained("read a checkpoint", ResourceError):
                if (content := (self._folder / slot).read()) is None:
                    return None
            self._is_in_use = True
            with runtime.stage("resume"):
                saved = scratch.decode(content, self._folder, partial(self._read_blocks, runtime))
        except (CorruptDataError, ResourceError) as cause:
            _note(runtime, f"the {name} checkpoint cannot be used, and is computed again: {cause}")
            return None
        _note(runtime, f"resumed from the {name} checkpoint")
        self._saved_at = time.monotonic()
        return saved

    def save(self, runtime: "Runtime", slot: str, value: Any) -> None:
        """Save the value, if enough work is at stake and the workers have a place for it."""
        at_stake = time.monotonic() - self._saved_at
        if at_stake < settings.current.get().checkpoint_seconds or not runtime.space.is_shared:
            return
        self._is_in_use, superseded = True, self._written.pop(slot, ())
        try:
            with runtime.stage("checkpoint"), explained("write a checkpoint", ResourceError):
                scratch.make_private(self._folder)
                (self._folder / _WRITTEN).write(str(time.time()).encode())
                record = scratch.encode((value,), partial(self._write_blocks, runtime, slot))
                (self._folder / slot).write(*record, mode=scratch.FILE_MODE)
            for name in superseded:
                space.remove(self._folder / name)
        except ResourceError as cause:
            # The job may yet finish, and what was written takes space that it may need.
            space.remove(self._folder)
            _note(runtime, f"going on with no checkpoint: {cause}")
        self._saved_at = time.monotonic()

    def finish(self) -> None:
        if (waiting := _finished.get()) is None:
            self.remove()
        else:
            waiting.append(self.remove)

    def remove(self) -> None:
        """Remove this job's checkpoints, and those that no one came back for."""
        if not self._is_in_use:
            return
        space.remove(self._folder)
        with suppress(ResourceError), explained("tidy", ResourceError):
            home = self._folder.parent
            for folder in (home / name for name in home.children() if name.startswith(_PREFIX)):
                with suppress(PermissionError, ValueError):  # another user's, or damaged
                    if time.time() - float((folder / _WRITTEN).read() or "inf") > KEPT_SECONDS:
                        folder.remove()

    @property
    def _folder(self) -> Location:
        return space.scratch_home(self._scratch) / self._name

    def _write_blocks(self, runtime: "Runtime", slot: str, blocks: Any) -> Any:
        if not isinstance(blocks, Blocks):
            raise TypeError(f"A {type(blocks).__name__} cannot be saved in a checkpoint.")
        name = f"blocks-{uuid.uuid4().hex}"
        self._written.setdefault(slot, []).append(name)
        folder, numbers = self._folder / name, Blocks(range(len(blocks)))
        if (places := sinks.places_of(blocks)) is None or not folder.is_local:
            return [name, runtime.map(sinks.write_block, blocks, numbers, folder)]
        for number, (place, _) in enumerate(places):
            place.link(folder / str(number))
        return [name, [size for _, size in places]]

    def _read_blocks(self, runtime: "Runtime", described: Any) -> Blocks:
        name, sizes = described
        stored = sinks.stored_blocks(self._folder / name, sizes)
        return runtime.keep(sinks.same, stored, nbytes=sum(sizes))


@contextmanager
def kept_to_the_end() -> Generator[None]:
    """Keep the checkpoints of the fits inside the block until all of the block has succeeded."""
    token = _finished.set(waiting := [])
    try:
        yield
    finally:
        _finished.reset(token)
    for remove in waiting:
        remove()


@cache
def _code_digest() -> str:
    """Two checkouts may differ and yet have one release number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _note(runtime: "Runtime", text: str) -> None:
    events.emit(events.Event(runtime.engine, "resume", note=text))
