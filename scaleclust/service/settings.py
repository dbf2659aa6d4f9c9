"""What the operator decides about the service."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from scaleclust.core.errors import ParameterError
from scaleclust.service.client import DEFAULT_PORT, SCHEDULE_NAME, TOKEN_VARIABLE, read_tokens

_SHORTEST_TOKEN = 16


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token."""
    port: Annotated[int, Field(ge=1, le=65535)] = DEFAULT_PORT
    """The port to listen on."""
    token_file: Path | None = None
    """A file of bearer tokens, one on each line. By default, SCALECLUST_TOKEN if it is set."""
    root: list[str] = field(default_factory=list)
    """NAME=PATH: a folder or s3:// prefix under which jobs may read and write. The first is the
    default root. With none, that is the working directory."""
    read_root: list[str] = field(default_factory=list)
    """NAME=PATH: one under which they may only read."""
    state: Path = Path(".scaleclust")
    """The folder of the job database. It must not be on a network file system."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 1
    """How many jobs run at once."""
    queue_limit: Annotated[int, Field(ge=1)] = 1000
    """How many jobs may wait."""
    attempts: Annotated[int, Field(ge=1)] = 6
    """How often a job is started, if its process, the scheduler or the service is lost."""
    expect: list[str] = field(default_factory=list)
    """SCHEDULE=HOURS: a schedule that is stale after so long with no success."""

    def tokens(self) -> list[bytes]:
        tokens = read_tokens(self.token_file)
        # Jobs have no use for it.
        os.environ.pop(TOKEN_VARIABLE, None)
        if any(len(token) < _SHORTEST_TOKEN for token in tokens):
            raise ParameterError(
                f"A token needs at least {_SHORTEST_TOKEN} characters. Try `openssl rand -hex 24`."
            )
        return [token.encode() for token in tokens]

    def longest_gaps(self) -> dict[str, float]:
        gaps = {}
        for entry in self.expect:
            if not (found := re.fullmatch(rf"({SCHEDULE_NAME})=(\d+(?:\.\d+)?)", entry)):
                raise ParameterError(f"--expect is {entry!r}. Write it like nightly=26.")
            gaps[found[1]] = 3600 * float(found[2])
        return gaps
