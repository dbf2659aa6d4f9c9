"""`scaleclust serve`."""

import importlib.util
from typing import Annotated

from cyclopts import Parameter

from scaleclust.cli.options import HERE, WhereOptions
from scaleclust.core.errors import ParameterError
from scaleclust.service.settings import Settings

_DEFAULTS = Settings()


def serve(
    *,
    settings: Annotated[Settings, Parameter(name="*", group="Service")] = _DEFAULTS,
    where: WhereOptions = HERE,
) -> None:
    """Run the job service. With no options it listens on loopback and computes on this machine."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise ParameterError(
            "The service needs its extra. In a clone, run: pip install '.[service]'"
        )
    from scaleclust.service import server

    server.serve(settings, where)
