"""The commands that read results: `compare` and `report`."""

from json import dumps

from scaleclust.cli.show import table_lines
from scaleclust.jobs import compare as comparing
from scaleclust.reports.summary import flattened


def compare(result_a: str, result_b: str, /, *, json: bool = False) -> None:
    """Show how two results agree, and which clusters were born, gone, split or merged.

    Parameters
    ----------
    result_a
        The earlier result.
    result_b
        The later result.
    json
        Print everything as JSON.
    """
    found = comparing.compare(result_a, result_b)
    print(dumps(found, indent=2) if json else "\n".join(table_lines(flattened(found))))


def report(result: str, output: str, /, *, overwrite: bool = False) -> None:
    """Write a result's map, clusters, model, changes and timings as one HTML file.

    Parameters
    ----------
    result
        A stored result.
    output
        The file to write.
    overwrite
        Replace a file that is not an earlier report.
    """
    from scaleclust.jobs.report import write_report

    write_report(result, output, overwrite=overwrite)
    print(output)
