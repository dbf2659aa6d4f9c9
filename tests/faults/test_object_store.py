import itertools

import numpy as np
import pytest

import scaleclust as sc
from scaleclust.storage.location import Location
from scaleclust.storage.zarr_arrays import write_matrix


@pytest.fixture
def faults(s3_filter):
    """Append a function of a method and a path, which gives a status to answer with instead."""
    rules = []

    def refuse(request, carry_out):
        return next(filter(None, (rule(request.method, request.path) for rule in rules)), None)

    s3_filter.rule = refuse
    return rules


def test_passing_errors_change_nothing(case, bucket, faults, cli):
    write_matrix(Location.parse(f"{bucket}/rows"), case.X)
    requests = itertools.count()
    faults.append(lambda *_: {5: 500, 35: 503}.get(next(requests) % 60))
    flags = ("--scratch", f"{bucket}/scratch", "--checkpoint-seconds", 0)
    assert cli(*case.command(f"{bucket}/result", *flags, source=f"{bucket}/rows"))[0] == 0
    assert next(requests) > 120
    faults.clear()
    np.testing.assert_array_equal(sc.load(f"{bucket}/result").labels_, case.expected.labels_)
    assert not list(Location.parse(f"{bucket}/scratch").names())


@pytest.mark.parametrize(("method", "part"), [("GET", "/rows/c/"), ("PUT", "/confidence/c/")])
def test_a_lasting_refusal_is_a_clear_error(case, bucket, faults, cli, method, part):
    write_matrix(Location.parse(f"{bucket}/rows"), case.X)
    faults.append(lambda verb, path: verb == method and part in path and 403)
    status, _, errors = cli(*case.command(f"{bucket}/result", source=f"{bucket}/rows"))
    assert (status, "error: Cannot" in errors) == (2, True)
    with pytest.raises(sc.InputError, match="no whole result"):
        sc.load(f"{bucket}/result")
