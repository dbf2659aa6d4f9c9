"""One definition of a set of parameters, for Python, the command line and job files."""

import inspect
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache, wraps
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from scaleclust.core.errors import ParameterError

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """Each field has a type, bounds, a default and a docstring, and holds a JSON value.

    This is a plain dataclass, as scikit-learn requires: values are checked on use, not on entry.
    """

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        revalidate_instances="always",
        use_attribute_docstrings=True,
    )

    random_state: Annotated[int, Field(ge=0)] | None = 0
    """The seed. The same seed gives the same result on any workers. None means 0."""

    @property
    def seed(self) -> int:
        return self.random_state or 0

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Return checked parameters, or raise an error that names each bad one."""
        with explained_as_parameters(cls.__name__):
            return _adapter(cls).validate_python(values)

    def checked(self) -> Self:
        return self.from_dict(self.as_dict())


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@contextmanager
def explained_as_parameters(owner: str, subject: str = "the settings") -> Generator[None]:
    """Turn pydantic's report into one message."""
    try:
        yield
    except ValidationError as report:
        raise ParameterError(explanation(owner, report.errors(), subject)) from None


def explanation(owner: str, faults: Iterable[Any], subject: str) -> str:
    return f"{owner}: {'; '.join(dict.fromkeys(_explain(fault, subject) for fault in faults))}."


def _explain(fault: Any, subject: str) -> str:
    name = fault["loc"][-1 if fault["loc"][0] == "gates" else 0] if fault["loc"] else subject
    if fault["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"{name} is not a known setting"
    if fault["type"] == "missing":
        return f"{name} is required"
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    return f"{name} is {fault['input']!r:.60}, but {fault['msg'].replace('Input', 'it', 1)}"


def checked_arguments(function: Function) -> Function:
    """Check a call's arguments against the bounds in its `Annotated` types."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if "Annotated" in repr(annotation := signature.parameters[name].annotation):
                with explained_as_parameters(call.__name__, name):
                    adapter = TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))
                    bound.arguments[name] = adapter.validate_python(value)
        return function(*bound.args, **bound.kwargs)

    return cast("Function", call)
