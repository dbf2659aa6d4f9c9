"""Whatever befalls one request of a save on S3, a whole result survives and the next save works."""

import itertools
import json
import threading
import time

import numpy as np
import pytest

import scaleclust as sc
from scaleclust.runtime import Runtime
from scaleclust.runtime.saving import save_result, stored_values
from scaleclust.storage import claims
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import check_output
from scaleclust.storage.results import StoredResult

ATTEMPT = "0" * 32


def save(output, number, overwrite=True):
    """Each result has an array of its own, so that replacing it has something to delete."""
    arrays = {"labels": np.full(3, number), f"empty_{number}": np.zeros(0)}
    with Runtime.start("test") as runtime:
        save_result(runtime, output, {"number": number}, arrays, (), overwrite=overwrite)


def number_at(output):
    """Return which result is there, whole and unmixed, or None if none is."""
    try:
        result = StoredResult.open(output)
    except sc.InputError:
        return None
    number = result.attributes["number"]
    assert stored_values(result, "labels").tolist() == [number] * 3
    return number


def assert_only(output, number):
    assert number_at(output) == number
    names = ["zarr.json", "labels/zarr.json", "labels/c/0", f"empty_{number}/zarr.json"]
    assert set(output.parent.names()) == {f"{output.name}/{name}" for name in names}


def contents(folder):
    return {name: (folder / name).read() for name in folder.names()}


def fill(folder, objects):
    for name, content in objects.items():
        (folder / name).write(content)


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def is_claim(request, method):
    return request.method == method and request.path.endswith(claims.SUFFIX)


@pytest.fixture
def outputs(bucket, s3_filter):
    return (Location.parse(f"{bucket}/{number}/result") for number in itertools.count())


@pytest.fixture
def quick_expiry(monkeypatch):
    monkeypatch.setattr(claims, "EXPIRES_SECONDS", 0.2)


@pytest.mark.parametrize("replaces", [False, True])
def test_the_answer_to_any_request_is_lost(outputs, s3_filter, replaces):
    def lose(request, carry_out):
        if next(requests) == position:
            lost.append("COPY" if is_copy(request) else request.method)
            carry_out()
            return 500
        return None

    output, lost = next(outputs), []
    save(output, 1000)
    for position in itertools.count():
        output = output if replaces else next(outputs)
        requests = itertools.count()
        s3_filter.rule = lose
        save(output, position, overwrite=replaces)
        s3_filter.rule = lambda *_: None
        assert_only(output, position)
        if len(lost) == position:
            break
    assert set(lost) == {"GET", "HEAD", "PUT", "COPY", "DELETE", "POST"}


@pytest.mark.parametrize("old", [None, 1])
def test_the_job_dies_at_any_request(outputs, s3_filter, s3_server, old, monkeypatch):
    """A killed job leaves the bucket as it was after its last request. Try each such state."""
    import boto3

    output, states, lock = next(outputs), [], threading.Lock()
    direct = boto3.client("s3", endpoint_url=s3_server, region_name="us-east-1")

    def photograph(request, carry_out):
        with lock:
            answer = carry_out()
            if request.method not in ("GET", "HEAD"):
                listed = direct.list_objects_v2(Bucket=output.bucket).get("Contents", [])
                keys = [entry["Key"] for entry in listed]
                bodies = (direct.get_object(Bucket=output.bucket, Key=key)["Body"] for key in keys)
                states.append(
                    {key[2:]: body.read() for key, body in zip(keys, bodies, strict=True)}
                )
            return answer

    if old:
        save(output, old)
    s3_filter.rule = photograph
    save(output, 2)
    s3_filter.rule = lambda *_: None
    monkeypatch.setattr(claims, "EXPIRES_SECONDS", 0.1)

    dead, survivors = json.dumps({"machine": "another", "seen": 0}).encode(), []
    for state in states:
        output = next(outputs)
        fill(output.parent, state | {name: dead for name in state if name.endswith(".owner")})
        before = number_at(output)
        check_output(output, overwrite=True)
        survivors.append(number_at(output))
        assert before in (None, old, survivors[-1])
        save(output, 3)
        assert_only(output, 3)
    assert [number for number, _ in itertools.groupby(survivors)] == [old, 2]


def interrupted(output, number, s3_filter):
    """Leave the output half copied, with a claim that points to a whole staging."""
    s3_filter.rule = lambda request, _: is_copy(request) and "/c/" in request.path and 403
    with pytest.raises(sc.OutputError):
        save(output, number)
    s3_filter.rule = lambda *_: None
    assert number_at(output) is None


def test_every_answer_to_a_take_over_is_lost(outputs, s3_filter, quick_expiry):
    def lose_each_once(request, carry_out):
        identity = (request.method, request.full_path, request.get_data())
        if identity not in seen:
            seen.add(identity)
            carry_out()
            return 503
        return None

    output, seen = next(outputs), set()
    save(output, 1)
    interrupted(output, 2, s3_filter)
    s3_filter.rule = lose_each_once
    with pytest.raises(sc.OutputError, match="already holds"):
        save(output, 3, overwrite=False)
    s3_filter.rule = lambda *_: None
    assert_only(output, 2)


@pytest.mark.parametrize("content", [f"{ATTEMPT} nonce".encode(), b"", b"\xff\xfe", b"../result x"])
def test_a_claim_without_a_staging_is_cleared(outputs, content, quick_expiry):
    save(output := next(outputs), 1)
    output.beside(claims.SUFFIX).write(content)
    with pytest.raises(sc.OutputError, match="already holds"):
        save(output, 2, overwrite=False)
    assert_only(output, 1)


@pytest.mark.parametrize("missing", [None, "zarr.json", "labels/zarr.json", "labels/c/0"])
def test_only_a_whole_staging_replaces_a_result(outputs, missing, quick_expiry):
    save(output := next(outputs), 1)
    save(other := next(outputs), 2)
    staged = contents(other)
    staged.pop(missing, None)
    fill(output.beside(f".staging-{ATTEMPT}"), staged)
    output.beside(claims.SUFFIX).write(f"{ATTEMPT} nonce".encode())
    check_output(output, overwrite=True)
    assert_only(output, 1 if missing else 2)


def test_late_deletes_spare_the_next_job(outputs, s3_filter):
    def note(request, carry_out):
        if request.method in ("DELETE", "POST"):
            deletes.append(carry_out)

    output, deletes = next(outputs), []
    save(output, 1)
    s3_filter.rule = note
    save(output, 2)
    s3_filter.rule = lambda *_: None
    save(output, 3)
    claim = claims.acquire(output)
    with claim.kept():
        for repeat in deletes:
            repeat()
        claim.renew()
    assert_only(output, 3)


def test_a_delete_is_not_repeated_blindly_where_its_condition_is_ignored(outputs, s3_filter):
    def ignore_condition(request, carry_out):
        if not is_claim(request, "DELETE"):
            return None
        del request.environ["HTTP_IF_MATCH"]
        answer = carry_out()
        if not taken:
            taken.append(claims.acquire(output))
            return 500
        return answer

    output, taken = next(outputs), []
    s3_filter.rule = ignore_condition
    save(output, 1)
    taken[0].renew()


def test_a_job_whose_claim_vanishes_takes_it_again(outputs, s3_filter):
    def remove_claim(request, _):
        if is_copy(request) and next(copies) == 0:
            output.beside(claims.SUFFIX).delete()

    save(output := next(outputs), 1)
    copies = itertools.count()
    s3_filter.rule = remove_claim
    save(output, 2)
    assert_only(output, 2)


@pytest.mark.parametrize("method", ["DELETE", "POST", "PUT"])
def test_a_stalled_job_is_finished_by_another(outputs, s3_filter, method, monkeypatch):
    def stall(request, _):
        is_change = is_copy(request) if method == "PUT" else request.method == method
        if is_change and next(changes) == 0:
            check_output(output, overwrite=True)

    save(output := next(outputs), 1)
    monkeypatch.setattr(claims, "EXPIRES_SECONDS", 0.3)
    monkeypatch.setattr(claims.Claim, "_keep_renewing", lambda _: None)
    changes = itertools.count()
    s3_filter.rule = stall
    save(output, 2)
    assert_only(output, 2)


def test_a_claim_is_renewed_through_a_slow_request(outputs, s3_filter, quick_expiry):
    def delay(request, _):
        if is_copy(request) and "/c/" in request.path:
            for _ in range(2):
                versions.add(output.beside(claims.SUFFIX).read())
                time.sleep(0.5)

    output, versions = next(outputs), set()
    s3_filter.rule = delay
    save(output, 1)
    assert len(versions) == 2
