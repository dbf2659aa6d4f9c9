"""The parameter reference, written from the same definitions that check a job."""

import json
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

from pydantic import TypeAdapter

from scaleclust.engines import ENGINES
from scaleclust.jobs.job import Job
from scaleclust.quality.gates import Gates

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_INTRODUCTION = """\
# Parameters

An engine's parameter is an argument of its estimator, a flag of `scaleclust fit` (`n_clusters` is
`--n-clusters`), and a key under `parameters` in a job file.
"""


def parameter_reference() -> str:
    sections = {"Job file": Job, "Gates": Gates} | {
        f"{name}: `{entry.class_name}`": entry.estimator() for name, entry in ENGINES.items()
    }
    tables = ("\n".join([f"\n## {title}\n", *_table(kind), ""]) for title, kind in sections.items())
    return _INTRODUCTION + "".join(tables)


def _table(kind: type) -> Iterator[str]:
    schema = TypeAdapter(kind).json_schema()
    # pydantic finds the docstrings of a dataclass's own fields, and not of those that it inherits.
    owners = (TypeAdapter(base).json_schema() for base in kind.__mro__[::-1] if is_dataclass(base))
    fields = (item for owner in owners for item in owner["properties"].items())
    meanings = {name: field["description"] for name, field in fields if "description" in field}
    yield "| Name | Values | Default | Meaning |\n|---|---|---|---|"
    for name, field in schema["properties"].items():
        absent = "required" if name in schema.get("required", ()) else ""
        default = f"`{json.dumps(field['default'])}`" if "default" in field else absent
        meaning = " ".join(meanings[name].split())
        yield f"| `{name}` | {_values(field)} | {default} | {meaning} |"


def _values(field: dict[str, Any]) -> str:
    if "$ref" in field:
        return "object"
    if "anyOf" in field:
        return " or ".join(_values(option) for option in field["anyOf"])
    if choices := field.get("enum") or ([field["const"]] if "const" in field else None):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = (f"{sign} {field[key]:g}" for key, sign in _BOUNDS.items() if key in field)
    return " ".join([field.get("format", field["type"]), *bounds])


if __name__ == "__main__":
    print(parameter_reference(), end="")
