"""`scaleclust demo`: the main job, on real data that scikit-learn ships."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from scaleclust.cli.options import HERE, WhereOptions
from scaleclust.cli.show import show
from scaleclust.jobs.job import Job
from scaleclust.jobs.run import run_job
from scaleclust.storage.columns import read_labels
from scaleclust.storage.location import Location
from scaleclust.storage.zarr_arrays import write_matrix


def demo(*, where: WhereOptions = HERE) -> None:
    """Cluster scikit-learn's 1,797 handwritten digits, with no K given, and show the result."""
    images, digits = load_digits(return_X_y=True)
    with tempfile.TemporaryDirectory(prefix="scaleclust-demo-") as folder:
        source, output = (str(Path(folder, name)) for name in ("digits.zarr", "clusters.zarr"))
        write_matrix(Location.parse(source), images)
        with where.running():
            run_job(Job(engine="forest", input=source, output=output))
        show(output)
        agreement = adjusted_rand_score(digits, read_labels(output, len(digits)))
    print(f"\nAgreement with the true digits (adjusted Rand index): {agreement:.3f}")
