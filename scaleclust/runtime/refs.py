"""References to a block's value, which a task resolves where it runs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Context:
    """What one task has at hand while it resolves references."""

    dependencies: dict[Hashable, Any] = field(default_factory=dict)
    recent: dict[Hashable, tuple[Hashable, Any]] = field(default_factory=dict)


class Ref:
    def resolve(self, context: Context) -> Any:
        raise NotImplementedError


def resolve(value: Any, context: Context) -> Any:
    """Return what a reference stands for. Any other value stands for itself."""
    return value.resolve(context) if isinstance(value, Ref) else value


@dataclass(frozen=True, eq=False)
class Call(Ref):
    """A value that is computed afresh by each task that needs it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def resolve(self, context: Context) -> Any:
        return self.function(*(resolve(argument, context) for argument in self.arguments))


class DriverCall(Call):
    """A call on the driver's own arrays: only its result is sent to a worker."""


@dataclass(frozen=True, eq=False)
class Reused(Ref):
    """A value that consecutive blocks share. A task remembers the latest of each family."""

    family: Hashable
    member: Hashable
    ref: Ref

    def resolve(self, context: Context) -> Any:
        if context.recent.get(self.family, (None,))[0] != self.member:
            context.recent.pop(self.family, None)
            context.recent[self.family] = (self.member, self.ref.resolve(context))
        return context.recent[self.family][1]


@dataclass(frozen=True, eq=False)
class Remote(Ref):
    """A value in a worker's memory."""

    future: Any

    def resolve(self, context: Context) -> Any:
        return self.future.result()


@dataclass(frozen=True, eq=False)
class Deferred(Ref):
    """Rows of the user's Dask array."""

    array: Any
    rows: slice

    def resolve(self, context: Context) -> Any:
        return self.array[self.rows].compute(scheduler="synchronous")


@dataclass(frozen=True)
class Dependency(Ref):
    """What `Remote` and `Deferred` become in a task that is sent to a worker."""

    key: Hashable

    def resolve(self, context: Context) -> Any:
        return context.dependencies[self.key]
