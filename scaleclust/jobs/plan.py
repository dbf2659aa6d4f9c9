"""Forecasting a job without running it."""

from dataclasses import replace

from scaleclust.engines import planning
from scaleclust.jobs.job import Job
from scaleclust.jobs.run import prepare
from scaleclust.jobs.where import Where
from scaleclust.runtime import Runtime
from scaleclust.runtime.forecast import Forecast, Resources


def plan_job(job: Job, where: Where) -> tuple[Forecast, Resources]:
    """A running cluster is asked what it has. With `workers`, none is started."""
    where.check()
    with replace(where, workers=None, quiet=True).running(), Runtime.start("plan") as runtime:
        resources = runtime.resources
    if count := where.workers:
        memory = resources.worker_memory if where.memory_limit else resources.driver_memory / count
        resources = resources._replace(n_workers=count, n_threads=count, worker_memory=memory)
    estimator, source, inputs, _ = prepare(job.dated(), glance=True)
    graph, has_previous = inputs.get("graph"), bool(job.previous)
    return planning.plan(estimator, source, graph, resources, has_previous=has_previous), resources
