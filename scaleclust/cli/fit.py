"""`scaleclust fit ENGINE`: one subcommand per engine, with the estimator's fields as flags."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

from scaleclust.cli.commands import run_and_show
from scaleclust.cli.options import HERE, PLAIN_FILES, FileOptions, WhereOptions, features_path
from scaleclust.cli.plan import show_plan
from scaleclust.engines import ENGINES
from scaleclust.jobs.job import Extras, Job
from scaleclust.quality.gates import Gates

_NO_EXTRAS, _NO_GATES = Extras(), Gates()


def __getattr__(package: str) -> Callable[..., None]:
    for name, entry in ENGINES.items():
        if entry.package == package:
            return _command(name, entry.estimator())
    raise AttributeError(package)


def _command(engine: str, estimator: type) -> Callable[..., None]:
    def fit(
        input: str,
        output: str,
        /,
        *,
        parameters: Any = None,
        files: FileOptions = PLAIN_FILES,
        extras: Annotated[Extras, Parameter(name="*", group="Files")] = _NO_EXTRAS,
        gates: Annotated[Gates, Parameter(name="*", group="Gates")] = _NO_GATES,
        store_rows: bool = True,
        plan: bool = False,
        where: WhereOptions = HERE,
    ) -> None:
        """Cluster the rows of INPUT, and write the result to OUTPUT.

        Parameters
        ----------
        input
            A path or s3:// URL of Zarr, Parquet, CSV or .npy.
        output
            Where to write the result.
        store_rows
            Keep some input rows in the result, for predict and the report's map.
        plan
            Forecast the memory, scratch space and time, and run nothing.
        """
        job = Job(
            engine=engine,
            input=features_path(input),
            output=output,
            parameters=parameters.as_dict() if parameters else {},
            gates=gates,
            store_rows=store_rows,
            **asdict(files),
            **asdict(extras),
        )
        (show_plan if plan else run_and_show)(job, where)

    flags = Parameter(name="*", group="Engine parameters")
    fit.__annotations__["parameters"] = Annotated[estimator | None, flags]  # ty: ignore[invalid-type-form]
    return fit
