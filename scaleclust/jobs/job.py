"""The job schema. A job says what to compute, and never where."""

import datetime
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ConfigDict, TypeAdapter

from scaleclust.core.errors import ParameterError
from scaleclust.core.parameters import explained_as_parameters
from scaleclust.engines import ENGINES
from scaleclust.quality.gates import Gates

MOST_FILE_BYTES = 1_000_000
PATHS = (
    "input",
    "output",
    "graph",
    "previous",
    "ids",
    "labels",
    "init_labels",
    "sample_weight",
    "truth",
)
_STRICT = ConfigDict(extra="forbid", use_attribute_docstrings=True)
_DATE = re.compile(r"\{date(?::((?:%[a-zA-Z]|[^%{}])+))?\}")


@dataclass(frozen=True, kw_only=True)
class Table:
    """Which parts of the input to read."""

    __pydantic_config__ = _STRICT

    key: str | None = None
    """The array to read from a Zarr group, such as obsm/X_pca, or a table's list column."""
    ids: str | None = None
    """The rows' ids: a column or array of the input, or a path. By default AnnData's row names, a
    table's saved index, or its column named id."""
    columns: list[str] | None = None
    """The columns of a table to cluster. By default, all that have no other role and do not
    number the rows."""
    header: bool | None = None
    """Whether a CSV file has a header, if its first line could be either."""
    decimal: Literal[".", ","] | None = None
    """A CSV file's decimal mark, if its numbers could be read in two ways."""


@dataclass(frozen=True, kw_only=True)
class Files(Table):
    """How to read the input and write the output."""

    missing_as_fill: bool = False
    """Read an absent chunk of the input, labels or weights as the fill value, and not refuse it."""
    overwrite: bool = False
    """Replace an existing result, once the new one is whole."""


@dataclass(frozen=True, kw_only=True)
class Extras:
    """Further inputs, for the engines that take them."""

    __pydantic_config__ = _STRICT

    graph: str | None = None
    """A graph to use, such as one from `scaleclust graph`."""
    labels: str | None = None
    """Known classes, with -1 for unlabelled rows: a column or array of the input, or a path."""
    init_labels: str | None = None
    """Labels to start from, given in the same way, or an earlier result."""
    sample_weight: str | None = None
    """A weight for each row, given in the same way."""
    truth: str | None = None
    """True classes to score against, given in the same way."""
    previous: str | None = None
    """An earlier result, or a folder of them, whose clusters and ids are to be kept."""


@dataclass(frozen=True, kw_only=True)
class Job(Files, Extras):
    engine: str
    """The engine's name, as for `scaleclust fit`."""
    input: str | None
    """A path or s3:// URL of Zarr, Parquet, CSV or .npy. Null clusters a graph alone."""
    output: str
    """Where to write the result."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The engine's parameters."""
    gates: Gates = field(default_factory=Gates)
    """Limits on the result's quality."""
    store_rows: bool = True
    """Keep some input rows in the result. Without them there is no map in the report, and a graph
    engine cannot predict."""
    date: datetime.date | None = None
    """What {date} in a path stands for. By default today, in UTC."""

    def dated(self) -> "Job":
        """Return the job with its date fixed, and written into its paths."""
        day = self.date or datetime.datetime.now(datetime.UTC).date()
        paths = {
            name: _DATE.sub(lambda found: day.strftime(found[1] or "%Y-%m-%d"), path)
            for name in PATHS
            if (path := getattr(self, name))
        }
        return replace(self, date=day, **paths)

    def as_json(self) -> dict[str, Any]:
        return _adapter().dump_python(self, mode="json", exclude_defaults=True)

    @classmethod
    def parse(cls, document: Any, name: str = "The job") -> "Job":
        with explained_as_parameters(name):
            return _adapter().validate_python(document)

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
    return Job.parse(document, str(path))


@cache
def _adapter() -> TypeAdapter[Job]:
    return TypeAdapter(Job)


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
