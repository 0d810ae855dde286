"""The hello job's odd names, written beside S3 as on a volume's mount, and read over it."""

import os

import pytest
from dotenv import dotenv_values

from agent.core.store.address import StoreAddress
from agent.core.store.opening import open_store
from launcher.doctor import hello_job
from launcher.doctor.odd_names import check_names
from tests.support.clock import FakeClock
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY


@pytest.fixture
def check(s3, bucket, proxy, tmp_path):
    store = open_store(StoreAddress(f"s3://{bucket}", proxy.url, "", ACCESS_KEY, SECRET_KEY))
    (tmp_path / "runs/run").mkdir(parents=True)
    (tmp_path / "runs/run/spec.json").touch()

    def run(unserved, avoided="$&+,", run_id="run"):
        proxy.quirks.unserved = unserved
        wrote = hello_job.write_names(str(tmp_path), run_id)
        for file in (tmp_path / hello_job.NAMES_FOLDER).glob("*"):
            key = os.path.relpath(file, tmp_path)
            s3.client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
        return check_names(store, {"run_id": run_id, "wrote_names": wrote}, avoided, FakeClock())

    return run


def test_names_that_results_avoid_may_be_unserved(check, s3, bucket):
    assert check("").status == "ok"
    assert s3.contents(bucket, hello_job.NAMES_FOLDER) == {}
    finding = check(",$&+")
    assert (finding.status, '",$&+"' in finding.detail) == ("ok", True)


def test_any_other_fails_with_a_fix_that_works(check, tmp_path):
    finding = check(" ,=")
    assert finding.status == "failed"
    (tmp_path / "env").write_text(finding.fix.removeprefix("Set ").partition(" in .env")[0])
    assert (
        check(" ,=", dotenv_values(tmp_path / "env")["MAYFLY_AVOID_IN_KEYS"].strip()).status == "ok"
    )


def test_nothing_is_claimed_of_a_mount_that_is_not_the_store(check):
    assert check("", run_id="another").detail.startswith("Not tried: the pod could not write")
    assert check("b").detail.startswith("Not tried: S3 does not show even a plain name")
