"""HTML pages. They hold no script and load nothing, and the templates escape all text."""

from functools import cache
from typing import Any

import jinja2

from scaleclust.reports import charts
from scaleclust.reports.summary import largest_clusters, sections

SIGNATURE = b'<meta name="generator" content="scaleclust">'
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_CLUSTERS_IN_REPORT, _CLUSTERS_IN_NOTEBOOK = 200, 10


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def report(summary: dict[str, Any], pictures: list[charts.Chart]) -> str:
    clusters = largest_clusters(summary, _CLUSTERS_IN_REPORT) if "cluster_ids" in summary else []
    return render(
        "report.html",
        summary=summary,
        charts=pictures,
        clusters=clusters,
        sections=sections(summary),
    )


def notebook_card(summary: dict[str, Any]) -> str:
    clusters = largest_clusters(summary, _CLUSTERS_IN_NOTEBOOK)
    return render("card.html", summary=summary, clusters=clusters, sections=sections(summary))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scaleclust.reports"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shared: dict[str, Any] = environment.globals
    shared.update(
        policy=POLICY, colour_of=charts.colour_of, chart_size=(charts.WIDTH, charts.HEIGHT)
    )
    environment.filters["grouped"] = "{:,}".format
    return environment
