"""The groups of options that several commands share."""

from typing import Annotated

from cyclopts import Parameter

from scaleclust.jobs.job import Files
from scaleclust.jobs.where import Where

WhereOptions = Annotated[Where, Parameter(name="*", negative=(), group="Where to run")]
FileOptions = Annotated[Files, Parameter(name="*", group="Files")]
HERE, PLAIN_FILES = Where(), Files()


def features_path(argument: str) -> str | None:
    """Read the INPUT argument, where the word none stands for no features."""
    return None if argument == "none" else argument
