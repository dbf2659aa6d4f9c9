"""The `scaleclust` command. Each subcommand is imported only when it runs."""

import io
import keyword
import os
import signal
import sys
import warnings
from typing import Any

from cyclopts import App, CycloptsError, Parameter, ValidationError

from scaleclust.core.errors import ScaleclustError, ScaleclustWarning
from scaleclust.core.version import __version__
from scaleclust.engines import ENGINES

_USAGE_ERROR = 2
_INTERRUPTED = 130

app = App(
    name="scaleclust",
    help="Cluster data in Zarr, on threads or on a Dask cluster.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=()),
    result_action="return_none",
)
_fit = App(name="fit", help="Cluster INPUT with an engine, and write the result to OUTPUT.")
app.command(_fit)
for _name, _entry in ENGINES.items():
    _fit.command(f"scaleclust.cli.fit:{_entry.package}", name=_name, help=_entry.summary)
for _name, _module, _help in (
    ("demo", "demo", "Cluster scikit-learn's handwritten digits, and show the result."),
    ("run", "commands", "Run the job in a YAML file."),
    ("graph", "commands", "Build the neighbour graph once, for several engines."),
    ("cut", "commands", "Take another level of a stored tree, with no neighbour search."),
    ("predict", "commands", "Label new rows with a stored result."),
    ("show", "show", "Show a result's clusters, exemplars, quality, changes and timings."),
    ("report", "results", "Write the same with pictures, as one HTML file."),
    ("compare", "results", "Show how two results agree, and what became of their clusters."),
    ("import", "tables", "Convert Parquet, CSV or .npy to Zarr."),
    ("export", "tables", "Write a result's ids, labels and confidence as Parquet or CSV."),
    ("serve", "serve", "Run the job service."),
    ("submit", "remote", "Send the job in a YAML file to the service."),
    ("jobs", "remote", "List the service's jobs."),
    ("cancel", "remote", "Cancel one of the service's jobs."),
    ("warm", "warm", "Compile every kernel now, so that no job has to."),
):
    _function = _name + "_" * keyword.iskeyword(_name)
    app.command(f"scaleclust.cli.{_module}:{_function}", name=_name, help=_help)


def main(arguments: list[str] | None = None) -> None:
    # Unwinding, rather than dying, removes staged and scratch data.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", ScaleclustWarning)
            warnings.showwarning = _show_warning  # ty: ignore[invalid-assignment]
            app(arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, ScaleclustError) as error:
        print(f"error: {_message(error)}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", _USAGE_ERROR))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python must not flush to it on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _message(error: Any) -> str:
    """Shorten pydantic's report on a flag that is out of bounds."""
    if isinstance(error, ValidationError) and hasattr(error.__cause__, "errors"):
        fault = error.__cause__.errors()[0]
        if fault["type"] == "value_error":
            return f"{fault['ctx']['error']}"
        return f"{error.argument.name} is {fault['input']}. {fault['msg']}."
    return str(error)


def _show_warning(message: Warning | str, *_where: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
