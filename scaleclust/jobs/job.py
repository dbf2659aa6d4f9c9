"""The job schema. A job says what to compute, and never where."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ConfigDict, TypeAdapter

from scaleclust.core.errors import ParameterError
from scaleclust.core.parameters import explained_as_parameters
from scaleclust.engines import ENGINES

MOST_FILE_BYTES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Files:
    """How to read the input and write the output."""

    key: str | None = None
    """The array to read when the input is a Zarr group, such as obsm/X_pca."""
    missing_as_fill: bool = False
    """Read an absent chunk of the input as the fill value, rather than refuse it."""
    overwrite: bool = False
    """Replace an existing result, once the new one is whole."""


@dataclass(frozen=True, kw_only=True)
class Extras:
    """Further inputs, for the engines that take them."""

    graph: str | None = None
    """A graph to use, such as one from `scaleclust graph`."""
    labels: str | None = None
    """A Zarr array of known classes, with -1 for unlabelled rows."""
    init_labels: str | None = None
    """A Zarr array of labels, or an earlier result, to start from."""
    sample_weight: str | None = None
    """A Zarr array with a weight for each row."""


@dataclass(frozen=True, kw_only=True)
class Job(Files, Extras):
    __pydantic_config__ = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    engine: str
    """The engine's name, as for `scaleclust fit`."""
    input: str | None
    """A Zarr path or s3:// URL, or null for an engine that can cluster a graph alone."""
    output: str
    """Where to write the result."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The engine's parameters."""

    def estimator(self) -> Any:
        """Return the unfitted estimator, with its parameters checked."""
        if self.engine not in ENGINES:
            raise ParameterError(f"engine is {self.engine!r}; choose from {', '.join(ENGINES)}.")
        return ENGINES[self.engine].estimator().from_dict(self.parameters)


def read_job(path: Path) -> Job:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_FILE_BYTES + 1)
        if len(content) > MOST_FILE_BYTES:
            raise ValueError(f"it is over {MOST_FILE_BYTES:,} bytes")
        document = yaml.load(content, _JobLoader)
    except (OSError, ValueError, yaml.YAMLError, RecursionError) as cause:
        raise ParameterError(f"Cannot read the job file {path}: {cause}") from cause
    with explained_as_parameters(str(path)):
        return TypeAdapter(Job).validate_python(document)


class _JobLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML keeps the last, and aliases, which can balloon."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"{key.value} is set twice, on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
