"""A sequence of blocks, wherever they are: in memory, on workers, in scratch, or yet to be read."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import getitem
from typing import Any

from scaleclust.core.arrays import Array, block_of, spans
from scaleclust.core.forks import in_this_process
from scaleclust.runtime.refs import Call, Context, DriverCall, resolve


class Lease:
    """Frees memory or scratch space once no blocks refer to it. A forked child frees nothing."""

    def __init__(
        self, release: Callable[[], None], *, on_scratch: bool, parent: "Lease | None" = None
    ) -> None:
        self.on_scratch = on_scratch
        self.end = weakref.finalize(self, _release_before, in_this_process(release), parent)


def _release_before(release: Callable[[], None], _parent: Lease | None) -> None:
    release()


class Blocks:
    """Values that a `Runtime` hands to a function one at a time, as its argument.

    A block is an array, a CSR matrix, a number, or a tuple or named tuple of those. Tasks must
    not change a block: it may be shared, or needed again after a worker is lost.
    """

    def __init__(
        self, refs: Iterable[Any], cuts: list[int] | None = None, leases: Iterable[Lease] = ()
    ) -> None:
        self.refs = list(refs)
        self.cuts = cuts
        """If set, the blocks between two cuts are stored together, so one task should take them."""
        self.leases = frozenset(leases)

    @classmethod
    def split(cls, array: Any, bounds: Array) -> "Blocks":
        """Cut one of the driver's arrays at `bounds`."""
        return cls(DriverCall(getitem, (array, span)) for span in spans(bounds))

    @classmethod
    def on_driver(cls, function: Callable[..., Any], *arguments: Any) -> "Blocks":
        """Make each block from the driver's arrays just before a task needs it."""
        return cls(DriverCall(function, call) for call in calls(arguments))

    def apply(self, function: Callable[..., Any], *arguments: Any) -> "Blocks":
        """Return `function(block, *arguments)` for each block, computed anew by each use."""
        arguments = (self, *arguments)
        refs = (Call(function, call) for call in calls(arguments))
        return Blocks(refs, cuts_of(arguments), leases_of(arguments))

    def select(self, indices: Iterable[int]) -> "Blocks":
        return Blocks((self.refs[index] for index in indices), None, self.leases)

    def within(self, bounds: Array, finer: Array) -> tuple["Blocks", "Blocks"]:
        """Return, for each span of `finer`, the block that holds it and its slice of that block."""
        owners = block_of(bounds, finer[:-1])
        pairs = zip(spans(finer), bounds[owners].tolist(), strict=True)
        return self.select(owners), Blocks(slice(s.start - at, s.stop - at) for s, at in pairs)

    def joined(self, cuts: list[int]) -> "Blocks":
        """Return one block for each run between cuts: the list of the blocks in that run."""
        runs = (Call(_listed, tuple(self.refs[span])) for span in spans(cuts))
        return Blocks(runs, None, self.leases)

    def __len__(self) -> int:
        return len(self.refs)

    def __iter__(self) -> Iterator[Any]:
        """Bring the blocks to this process one at a time."""
        context = Context()
        return (resolve(ref, context) for ref in self.refs)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must not depend on workers or scratch space that the original keeps alive.
        return Blocks, (list(self),)


def _listed(*blocks: Any) -> list[Any]:
    return list(blocks)


def calls(arguments: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Return one argument tuple per block: `Blocks` are zipped, and all else is repeated."""
    (count,) = {len(argument) for argument in arguments if isinstance(argument, Blocks)}
    columns = [a.refs if isinstance(a, Blocks) else [a] * count for a in arguments]
    return list(zip(*columns, strict=True))


def cuts_of(arguments: Sequence[Any]) -> list[int] | None:
    return next((a.cuts for a in arguments if isinstance(a, Blocks) and a.cuts), None)


def leases_of(arguments: Sequence[Any]) -> set[Lease]:
    return {lease for a in arguments if isinstance(a, Blocks) for lease in a.leases}
