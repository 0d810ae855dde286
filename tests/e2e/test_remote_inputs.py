"""Inputs from the store, the web, a hub and archives."""

import hashlib
import json
import os
import re

import pytest

from agent.core.errors import TransferError
from agent.core.records.run import Download
from agent.core.transfer.progress import Progress
from agent.inputs import downloads
from launcher.files.local_inputs import MIN_FILES_TO_PACK
from tests.support.archives import tar_of, zip_of
from tests.support.faults import Faults
from tests.support.processes import LoopbackServer, until
from tests.support.trees import make_tree, noise
from tests.support.user import files_of

COPY_ALL = "rm -f launcher.toml; cp -r * {output}"


class Site:
    def __init__(self):
        self.files, self.requests, self.faults = {}, [], Faults()
        self.has_ranges, self.token = True, None
        self.server = LoopbackServer(self._handle)
        self.url = self.server.url

    def _handle(self, request):
        path = request.path.partition("?")[0]
        self.requests.append(request.path)
        if self.token and self.token not in request.path + request.headers.get("Authorization", ""):
            return request.answer(401)
        if path not in self.files:
            return request.answer(404)
        data, status = self.files[path], 200
        headers = {"ETag": hashlib.md5(data).hexdigest()}
        if self.has_ranges and (asked := request.headers.get("Range")):
            first, last = map(int, re.findall(r"\d+", asked))
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data, status = data[first : last + 1], 206
        if len(data) > 1 and self.faults.take(path) == "cut short":
            request.hang_up()
            data, headers["Content-Length"] = data[: len(data) // 2], len(data)
        return request.answer(status, data, headers)


@pytest.fixture
def site():
    site = Site()
    yield site
    site.server.close()


def test_every_kind_of_input_reaches_the_job(user, runpod, s3, volume, site):
    packed = {f"{n}": b"%d" % n for n in range(MIN_FILES_TO_PACK)}
    user.run("upload", make_tree(user.scratch / "packed", packed), "sets/ours")
    s3.client.put_object(Bucket=volume, Key="sets/theirs/a b", Body=b"foreign")
    s3.client.put_object(Bucket=volume, Key="sets/theirs/", Body=b"")
    site.token = "signature-of-the-url"
    site.files = {"/w.bin": b"weights", "/set.tar.gz": tar_of(("./in/tar", b"t"))}
    user.write("local.zip", zip_of(("in\\zip", b"z")))
    make_tree(user.scratch / "outside", {"far": b"away"})
    user.write(
        "launcher.toml",
        f"""
        [inputs]
        data = [
          "store:sets/theirs",
          {{ from = "s3://{volume}/sets/ours/7", to = "seven" }},
          "{site.url}/w.bin?sig={site.token}",
          {{ from = "{site.url}/set.tar.gz?sig={site.token}", unpack = true }},
          {{ from = "local.zip", unpack = true, to = "zipped" }},
          {{ from = "../scratch/outside", to = "near" }},
        ]
        """,
    )
    assert site.token not in user.run("spawn", "--dry-run", "--", "true").stdout

    run = user.spawn(f"env; {COPY_ALL}", "--wait")

    assert user.outputs() == {
        "sets/theirs/a b": b"foreign",
        "seven": b"7",
        "w.bin": b"weights",
        "set/in/tar": b"t",
        "zipped/in/zip": b"z",
        "near/far": b"away",
    }
    assert run["run_id"] in repr(s3.contents(volume))
    assert site.token not in repr(s3.contents(volume))


def test_a_foreign_file_that_changes_after_the_spawn_stops_the_run(user, runpod, s3, volume):
    s3.client.put_object(Bucket=volume, Key="theirs/shard", Body=b"old")
    user.write("launcher.toml", 'inputs.data = ["store:theirs"]')
    runpod.will_start = lambda request: False
    user.spawn("true", "--detach")
    s3.client.put_object(Bucket=volume, Key="theirs/shard", Body=b"new")
    runpod.pod.start()
    until(lambda: not runpod.billing())
    assert "theirs/shard has changed" in user.status()["detail"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ('"{url}/absent?sig=hidden"', "answered 404"),
        ('{{from = "{url}/x?sig=hidden", to = "../x"}}', "inside the project"),
    ],
)
def test_a_bad_url_is_refused_without_showing_its_signature(user, site, data, said):
    site.files["/x"] = b"x"
    user.write("launcher.toml", f"inputs.data = [{data.format(url=site.url)}]")
    refusal = user.run("spawn", "--", "true", code=2).stderr
    assert said in refusal
    assert "hidden" not in refusal


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_download_that_is_cut_short_is_completed_and_checked(site, tmp_path, has_ranges):
    data = site.files["/big"] = noise(downloads.RANGED_FROM_BYTES)
    site.has_ranges = has_ranges
    cut = site.faults.add("/big", "cut short", times=2)
    wanted = Download(url=f"{site.url}/big", path="a/big", size=len(data))
    wanted.sha256 = hashlib.sha256(data).hexdigest()

    downloads.download_all([wanted], {}, tmp_path, Progress())
    assert (files_of(tmp_path), cut.hits) == ({"a/big": data}, 2)

    site.files["/big"] = data[::-1]
    with pytest.raises(TransferError, match=f"not {wanted.sha256}"):
        downloads.download_all([wanted], {}, tmp_path, Progress())


def test_a_private_hub_dataset_comes_from_one_commit_with_the_runs_token(user, site):
    commit, text, rows = "c" * 40, b"about", noise(999)
    site.token = user.env["HF_TOKEN"] = "hf_private-token"
    user.env["HF_ENDPOINT"] = site.url
    lfs = {"size": 999, "sha256": hashlib.sha256(rows).hexdigest(), "pointerSize": 130}
    blob = hashlib.sha1(b"blob 5\0about").hexdigest()
    siblings = [
        {"rfilename": "train/README.md", "size": 5, "blobId": blob},
        {"rfilename": "train/0.parquet", "size": 999, "blobId": "0" * 40, "lfs": lfs},
        {"rfilename": "training-notes", "size": 1, "blobId": "0" * 40},
    ]
    info = {"id": "me/set", "sha": commit, "siblings": siblings}
    site.files = {
        "/api/datasets/me/set/revision/v1": json.dumps(info).encode(),
        f"/datasets/me/set/resolve/{commit}/train/README.md": text,
        f"/datasets/me/set/resolve/{commit}/train/0.parquet": rows,
    }
    config = 'inputs.data = ["hf://datasets/me/set@v1/train"]\n'
    user.write("launcher.toml", config)
    assert "list HF_TOKEN in `secrets`" in user.run("spawn", "--", "true", code=2).stderr

    user.write("launcher.toml", config + 'secrets = ["HF_TOKEN"]')
    user.spawn(COPY_ALL, "--wait")
    assert user.outputs() == {"train/README.md": text, "train/0.parquet": rows}


@pytest.mark.skipif(not os.environ.get("CI"), reason="reaches huggingface.co, so only with CI set")
def test_a_file_of_a_real_hub_model(user):
    trust = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
    user.env |= {k: v for k, v in os.environ.items() if k in trust or k.startswith("HF_HUB_")}
    user.write("launcher.toml", 'inputs.data = ["hf://distilbert/distilgpt2/config.json"]')
    user.spawn(COPY_ALL, "--wait")
    assert json.loads(user.outputs()["config.json"])["model_type"] == "gpt2"
