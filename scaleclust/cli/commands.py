"""The commands that compute, other than `fit`."""

import datetime
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scaleclust.cli.options import HERE, PLAIN_FILES, FileOptions, WhereOptions, features_path
from scaleclust.cli.plan import show_plan
from scaleclust.cli.show import show
from scaleclust.core.errors import GateError
from scaleclust.jobs import run as jobs
from scaleclust.jobs.job import Job, read_job
from scaleclust.jobs.where import Where
from scaleclust.neighbors.parameters import GraphParameters
from scaleclust.storage.formats import format_named

_DEFAULT_SEARCH = GraphParameters()


def run(
    job_file: Path,
    /,
    *,
    date: datetime.date | None = None,
    overwrite: bool = False,
    plan: bool = False,
    where: WhereOptions = HERE,
) -> None:
    """Run the job in a YAML file.

    Parameters
    ----------
    job_file
        The job: engine, input, output and parameters.
    date
        What {date} in the job's paths stands for. By default today, in UTC.
    overwrite
        Replace an existing result, whatever the file says.
    plan
        Forecast the memory, scratch space and time, and run nothing.
    """
    job = read_job(job_file)
    (show_plan if plan else run_and_show)(
        replace(job, date=date or job.date, overwrite=overwrite or job.overwrite), where
    )


def run_and_show(job: Job, where: Where) -> None:
    job = job.dated()
    try:
        with where.running():
            jobs.run_job(job)
    except GateError as error:
        show(error.path)
        raise
    show(job.output)


def graph(
    input: str,
    output: str,
    /,
    *,
    parameters: Annotated[GraphParameters, Parameter(name="*")] = _DEFAULT_SEARCH,
    files: FileOptions = PLAIN_FILES,
    where: WhereOptions = HERE,
) -> None:
    """Build the neighbour graph once, for `fit --graph`.

    Parameters
    ----------
    input
        A path or s3:// URL of Zarr, Parquet, CSV or .npy.
    output
        Where to write the graph.
    """
    with where.running():
        jobs.run_graph(input, output, parameters, files)
    show(output)


def cut(
    result: str,
    output: str,
    /,
    *,
    n_clusters: int | None = None,
    overwrite: bool = False,
    where: WhereOptions = HERE,
    **changes: str,
) -> None:
    """Take another level of a stored tree, with no neighbour search.

    Parameters
    ----------
    result
        A result that holds a tree.
    output
        Where to write the new result.
    n_clusters
        How many clusters to make. By default the engine chooses.
    overwrite
        Replace an existing result, once the new one is whole.
    changes
        Any other argument of the engine's `cut`, such as --resolution 2.
    """
    named = {flag.replace("-", "_"): value for flag, value in changes.items()}
    with where.running():
        jobs.run_cut(result, output, {"n_clusters": n_clusters} | named, overwrite=overwrite)
    show(output)


def predict(
    result: str,
    input: str,
    output: str,
    /,
    *,
    graph: str | None = None,
    files: FileOptions = PLAIN_FILES,
    where: WhereOptions = HERE,
) -> None:
    """Label new rows with a stored result.

    Parameters
    ----------
    result
        The result of a fit.
    input
        The new rows: a path or s3:// URL of Zarr, Parquet, CSV or .npy.
    output
        Where to write their labels and confidence: Zarr, or a .parquet, .csv or .tsv table.
    graph
        The new rows' graph, for an engine that takes one.
    """
    with where.running():
        jobs.run_predict(result, features_path(input), output, files, graph)
    if format_named(output):
        print(output)
    else:
        show(output)
