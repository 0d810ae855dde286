"""A cloud that is only a folder and a line in the registry, and that no agent has heard of."""

import json
import sys

import pytest

# Imported before the toy is registered, since its help lists the providers.
import launcher.cli.launching  # noqa: F401
from launcher.providers.registry import CLOUDS
from tests.support import toy_cloud
from tests.support.image_registry import registry_of
from tests.support.processes import REPOSITORY, until
from tests.support.toy_cloud.stand_in import ACCOUNT_KEY, ToyStandIn

LAUNCHER_WITH_THE_LINE = f"""\
#!{sys.executable}
import sys
sys.path.append({str(REPOSITORY)!r})
from launcher.providers.registry import register
register("tests.support.toy_cloud")
from launcher.cli import main
main()
"""


@pytest.fixture
def toy(user, volume, tmp_path, monkeypatch):
    monkeypatch.setitem(CLOUDS, "toy", toy_cloud.CLOUD)
    stand_in = ToyStandIn(tmp_path / "boxes")
    user.write("launcher.toml", 'command = "true"\npod.provider = "toy"')
    with registry_of(REPOSITORY) as image:
        user.env |= {"MAYFLY_TOY_API": stand_in.url, "TOY_TOKEN": ACCOUNT_KEY}
        user.env |= {"MAYFLY_IMAGE": image, "DOCKER_HOST": f"unix://{user.scratch}/none.sock"}
        yield stand_in
    stand_in.close()
    assert stand_in.violations == []


def test_its_pod_ends_itself_and_its_key_reaches_neither_the_job_nor_a_log(user, toy):
    toy.will_start = lambda request: False
    job = 'env | grep -c "^TOY_BOX_TOKEN=" > {output}/seen; echo "key: $SAME_AS_THE_KEY"'
    user.spawn(job, "--detach")
    toy.pod_env["SAME_AS_THE_KEY"] = toy.pod.key
    toy.pod.start()

    until(lambda: not toy.billing())

    assert (toy.pod.ended_by, toy.pod.starts) == ("scrap by pod", 1)
    assert "ending the pod without it" not in toy.pod.output()
    assert (user.status()["status"], user.outputs()) == ("succeeded", {"seen": b"0\n"})
    assert "key: ***" in user.ask("logs", "A")
    assert toy.pod.key not in toy.pod.output()
    assert ACCOUNT_KEY not in str(toy.pod.request)


def test_the_shell_alone_ends_its_pod_when_python_is_broken(user, toy, tmp_path):
    for name in ("python", "python3"):
        (tmp_path / name).write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / name).chmod(0o755)
    toy.pod_env |= {"MAYFLY_PYTHON": "python3", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    user.spawn("true", "--detach")

    until(lambda: not toy.billing())

    assert (toy.pod.ended_by, toy.pod.starts) == ("scrap by pod", 1)
    assert "ending the pod without it" in toy.pod.output()
    assert toy.pod.key not in toy.pod.output()


def test_down_and_reap_end_its_pods(user, toy):
    toy.will_start = lambda request: False
    user.spawn("true", "--detach")
    user.run("down", "A")
    assert toy.pod.ended_by == "scrap by account"

    toy.will_start = lambda request: True
    toy.faults.add("POST .* by pod", 403)
    run = user.spawn("true", "--detach", "--again")
    until(lambda: user.status(run["run_id"])["status"] == "succeeded")
    user.run("reap")
    assert toy.existing() == []


def test_one_line_gives_it_to_offers_doctor_and_init(user, toy, tmp_path):
    user.launcher = tmp_path / "launcher"
    user.launcher.write_text(LAUNCHER_WITH_THE_LINE)
    user.launcher.chmod(0o755)

    assert [offer["gpu"] for offer in user.json("offers", "--provider", "toy")] == ["T1"]
    report = json.loads(user.run("doctor", "--json", "--provider", "toy").stdout)
    details = {check["name"]: check["detail"] for check in report["checks"]}
    assert (details["toy key"], details["toy balance"]) == ("Toy accepts it.", "$7.00 of credit.")
    user.run("init")
    assert "# Toy's console: Tokens.\nTOY_TOKEN=\n" in (user.project / ".env.runpod").read_text()


def test_the_config_is_checked_against_its_name_and_its_keys(user, toy):
    user.write("launcher.toml", 'pod.provider = "toys"')
    assert "Use one of: runpod, vast, toy, any, docker, local." in user.run("status", code=2).stderr
    user.write("launcher.toml", 'env.TOY_TOKEN = "x"')
    assert "Use `secrets`" in user.run("spawn", "--", "true", code=2).stderr


def test_a_job_on_this_machine_does_not_inherit_its_key(user, toy):
    user.spawn('echo "${TOY_TOKEN-unset}" > {output}/key', "--provider", "local", "--wait")
    assert user.outputs() == {"key": b"unset\n"}
