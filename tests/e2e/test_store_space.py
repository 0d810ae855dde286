"""A full volume stops every save, so `doctor` and `spawn` say how full it is."""

import json
import os
import re

import pytest

from tests.support import s3_proxy

GB = 10**9
LISTING = r"GET /\w+/?\?.*list-type"


@pytest.fixture
def fill(runpod, proxy, s3, volume):
    """Gives the stand-in's volume, of 50 GB, two files that are listed as this large together."""

    def fill(gigabytes, is_cut_short=False):
        def inflate(exchange):
            status, page, headers = exchange.forward()
            size = b"<Size>%d<" % round(gigabytes * GB / 2)
            page = re.sub(rb"(/huge</Key>.*?)<Size>0<", rb"\1" + size, page)
            if is_cut_short and b"/huge<" in page:
                page = page.replace(b"<IsTruncated>false", b"<IsTruncated>true")
            exchange.request.answer(status, page, headers)

        for key in ("models/old/huge", ".mayfly/content/huge"):
            s3.client.put_object(Bucket=volume, Key=key, Body=b"")
        proxy.faults.clear()
        proxy.faults.add(LISTING, inflate)

    return fill


def space_check(user):
    user.env["DOCKER_HOST"] = f"unix://{user.scratch}/none.sock"
    checks = json.loads(user.run("doctor", "--json").stdout)["checks"]
    return next(check for check in checks if check["name"] == "store space")


def dry_run(user, *flags):
    return user.run("spawn", "--dry-run", *flags, "--", "true").stderr


def test_both_say_how_full_a_volume_is(user, fill, volume):
    fill(10)
    said = f"The volume {volume} is 20% full: 10.0 GB of 50.0 GB."
    assert space_check(user) == {"name": "store space", "status": "ok", "detail": said, "fix": None}
    assert said in dry_run(user).splitlines()


def test_both_warn_while_there_is_still_room_and_the_launch_goes_on(user, runpod, fill, volume):
    runpod.will_start = lambda request: False
    fill(42)
    check = space_check(user)
    assert (check["status"], "84% full" in check["detail"]) == ("warning", True)
    assert "launcher rm" in check["fix"]
    said = user.run("spawn", "--detach", "--", "true").stderr
    assert f"Warning: The volume {volume} is 84% full: 42.0 GB of 50.0 GB. Once it is" in said
    assert len(runpod.billing()) == 1


def test_an_upload_counts_until_it_is_stored(user, runpod, fill):
    runpod.will_start = lambda request: False
    fill(39.985)
    os.truncate(user.write("data/rows", ""), 10**7)
    os.truncate(user.write("data/more", ""), 10**7)
    user.write("launcher.toml", 'inputs.data = ["data"]')
    assert "before an upload of up to 20.0 MB. Once it is full" in dry_run(user)
    user.spawn("true", "--detach")
    fill(39.965)
    assert "Once it is full" not in dry_run(user)


def test_a_listing_that_breaks_off_gives_a_lower_bound(user, fill, monkeypatch):
    monkeypatch.setattr("agent.core.store.s3_listing.PAUSES_S", [0])
    fill(10, is_cut_short=True)
    check = space_check(user)
    assert (check["status"], "at least 20% full" in check["detail"]) == ("warning", True)


def test_a_listing_that_never_comes_holds_up_no_launch_and_claims_nothing(user, runpod, proxy):
    stalled = proxy.faults.add(rf"{LISTING}.*prefix=(&|$)", s3_proxy.stall)
    assert "% full" not in dry_run(user)
    assert stalled.hits


def test_a_launch_at_vast_is_told_too_if_runpod_can_be_asked(user, fill, vast):
    fill(45)
    assert "90% full" in dry_run(user, "--provider", "vast")
    del user.env["RUNPOD_API_KEY"]
    user.env["MAYFLY_PROVIDER"] = "vast"
    assert space_check(user)["fix"] == "Set RUNPOD_API_KEY too."
