"""`--plan`: a job's forecast, for people."""

from scaleclust.cli.show import table_lines
from scaleclust.core.errors import ResourceError
from scaleclust.engines.planning import REMEDY
from scaleclust.jobs.job import Job
from scaleclust.jobs.plan import plan_job
from scaleclust.jobs.where import Where


def show_plan(job: Job, where: Where) -> None:
    forecast, resources = plan_job(job, where)
    workers = f"{resources.n_workers:,} worker(s)" if resources.n_workers else "one process"
    print(f"forecast for {job.engine}, on {workers} with {resources.n_threads:,} thread(s) in all")
    driver_has = resources.driver_memory if resources.n_workers else resources.worker_memory
    entries = [
        ("worker memory", f"{_size(forecast.worker_memory)} of {_size(resources.worker_memory)}"),
        ("driver memory", f"{_size(forecast.driver_memory)} of {_size(driver_has)}"),
        ("scratch space", _size(forecast.scratch)),
        ("time", _duration(forecast.seconds)),
        ("streams", "yes" if forecast.streams else "no"),
    ]
    print("\n".join(table_lines(entries)))
    if forecast.shortfalls:
        raise ResourceError(f"{' '.join(forecast.shortfalls)} {REMEDY}")
    if forecast.worker_memory > resources.worker_memory or forecast.driver_memory > driver_has:
        print("The job would be started, but may well run out of memory.")


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.2f} GB"


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds > 2 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return f"about {max(seconds, 1):.0f} s"
