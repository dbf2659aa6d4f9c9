"""Run scaleclust and its peers side by side, and print time, memory, quality and the ratio."""

import argparse
import importlib
import os
import pkgutil

from bench import data, suites
from bench.harness import compare


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--data", help="the folder of labelled data sets; see docs/benchmarks.md")
    parser.add_argument("--only", default="", help="run the comparisons whose title holds this")
    options = parser.parse_args()
    if options.data:
        os.environ[data.FOLDER_VARIABLE] = options.data
    for name in options.suites or names:
        suite = importlib.import_module(f"bench.suites.{name}")
        try:
            for index, comparison in enumerate(getattr(suite, "COMPARISONS", ())):
                if options.only in comparison.title:
                    compare(suite.__name__, index, comparison)
            for title, measure in getattr(suite, "REPORTS", {}).items():
                if options.only in title:
                    print(f"{title}: {measure()}", flush=True)
            if hasattr(suite, "report") and options.only in "report":
                suite.report()
        except data.MissingDataError as reason:
            print(f"\nThe rest of {name} is skipped: {reason}")


if __name__ == "__main__":
    main()
