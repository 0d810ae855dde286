"""The released agent and entrypoint under today's launcher, and the other way round."""

import os
import shutil
import subprocess

import pytest

from launcher.image.older_agent import OLD_AGENT
from tests.support.image_registry import registry_of
from tests.support.processes import until
from tests.support.release import Release

COUNT = """
echo "${MAYFLY_RESUMED-fresh} $(cat $MAYFLY_CHECKPOINT_DIR/step 2>&-)" > $MAYFLY_OUTPUT_DIR/start
[ -n "$MAYFLY_RESUMED" ] && exit
echo 7 > $MAYFLY_CHECKPOINT_DIR/step
trap 'exit 0' TERM
sleep 600 & wait
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture(autouse=True)
def plain_s3(proxy):
    """The release cannot read how RunPod's S3 says that a key is missing."""
    proxy.quirks.clear()


@pytest.fixture
def old_image(release):
    """Its name, in a registry that answers. The stand-ins' usual image is in one that does not."""
    with registry_of(release.source) as image:
        yield image


def use_old_image(release, stand_in):
    release.run_in_pods_of(stand_in)
    stand_in.entrypoint = release.source / "entrypoint/entrypoint-self-terminate.sh"


@pytest.fixture
def old_pods(release, runpod):
    use_old_image(release, runpod)
    return runpod


def wait_for_checkpoint(s3, volume):
    until(lambda: any(key.endswith("checkpoints.json") for key in s3.contents(volume, "runs/")))


@pytest.mark.parametrize("provider", ["runpod", "vast"])
def test_a_launch_with_no_new_setting_runs_and_is_warned(
    user, release, old_image, provider, request
):
    use_old_image(release, cloud := request.getfixturevalue(provider))
    user.write("data/rows", "1 2")
    user.write("launcher.toml", 'setup = "cp data/rows made"\ninputs.data = ["data"]')
    launch = ("spawn", "--models", "A", "--image", old_image)
    assert OLD_AGENT in user.run(*launch, "--dry-run", "--", "true").stderr

    user.run(*launch, "--wait", "--", "cp made {output}; touch unseen")

    assert user.outputs() == {"made": b"1 2"}
    (warning,) = user.status()["warnings"]
    assert OLD_AGENT in warning
    assert cloud.existing() == []


def test_the_old_entrypoint_ends_a_pod_whose_agent_cannot_start(user, old_pods):
    old_pods.pod_env["MAYFLY_PYTHON"] = "false"
    user.spawn("true", "--detach")
    until(lambda: old_pods.pod.ended_by == "delete by pod")
    assert user.status()["reason"] == "bootstrap_failed"


def test_todays_image_ends_a_pod_of_the_released_launcher(user, release, vast):
    user.launcher = release.launcher
    user.spawn("true", "--detach")
    assert not any(name.startswith("MAYFLY_POD_CLOUD_") for name in vast.pod.request["env"])
    until(lambda: vast.pod.ended_by == "delete by pod")
    assert user.status()["status"] == "succeeded"


def test_a_shared_pod_runs_and_its_agent_gives_its_age_away(user, old_pods):
    done = user.run(
        "spawn", "--grid", "n=1,2", "--pods", "1", "--wait", "--", "echo {n} > {output}/n"
    )
    assert OLD_AGENT in done.stderr
    assert [user.outputs(f"n={n}") for n in (1, 2)] == [{"n": b"1\n"}, {"n": b"2\n"}]


def test_extend_and_down_reach_it_and_its_run_resumes_on_it(user, old_pods, s3, volume):
    user.write("count.sh", COUNT)
    old_pods.will_start = lambda request: len(old_pods.creates()) > 1
    run = user.spawn("sh count.sh", "--max-runtime", "0.01s", "--detach")
    user.run("extend", "A", "--max-runtime", "1h")
    old_pods.pod.start()  # so the job runs only if the agent hears of that
    wait_for_checkpoint(s3, volume)
    assert OLD_AGENT in user.status()["warnings"][0]

    user.run("down", "A")

    assert (user.status()["status"], user.status()["outputs_complete"]) == ("cancelled", True)
    assert not old_pods.pod.is_billing  # the pod and `down` both delete it, and either may be first
    user.run("resume", run["run_id"], "--max-runtime", "1h", "--wait")
    assert user.outputs() == {"start": b"1 7\n"}


@pytest.mark.skipif(
    not (shutil.which("ssh") and shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")),
    reason="needs openssh-client and openssh-server",
)
def test_ssh_reaches_it(user, old_pods):
    user.spawn("sleep 600")
    assert user.run("ssh", "A", "--", "echo $MAYFLY_MODEL").stdout == "A\n"
    assert OLD_AGENT in user.status()["warnings"][0]


def test_it_resumes_from_the_checkpoints_of_todays_agent(user, runpod, release, s3, volume):
    user.write("count.sh", COUNT)
    user.spawn("sh count.sh")
    wait_for_checkpoint(s3, volume)
    user.run("down", "A")
    use_old_image(release, runpod)

    (resumed,) = user.json("resume", "A", "--wait")

    assert OLD_AGENT in resumed["warnings"][0]
    assert user.outputs() == {"start": b"1 7\n"}


def test_it_is_given_no_resume_whose_saves_it_would_not_restore(user, runpod, old_image):
    user.spawn("echo weights > last.pt; exit 1", "--wait", code=1)
    said = user.run("resume", "A", "--unproven", "--image", old_image, code=2).stderr
    assert "would ignore saves outside {checkpoints}" in said


@pytest.mark.parametrize(
    ("config", "flags", "named"),
    [
        ("strict = true", [], "strict"),
        ('resume_args = "--resume"', [], "resume_args"),
        ('command = "true {resume_args}"', [], "resume_args"),
        ('outputs.paths = ["/tmp/run"]', [], "[outputs]"),
        ('outputs.exclude = ["wandb"]', [], "[outputs]"),
        ('outputs.max_size = "1GB"', [], "[outputs]"),
        ("", ["--pods", "1", "--isolate"], "isolate"),
        ("", ["--pods", "1", "--search", "n=1..9", "--samples", "2"], "isolate"),
        ("", ["--grid", "opt.lr=1"], "a parameter with a dot or a hyphen in its name"),
        ("models.B.strict = true", ["--pods", "1"], "strict"),
    ],
)
def test_a_new_setting_is_refused_before_renting(user, runpod, old_image, config, flags, named):
    user.write("launcher.toml", config if "command" in config else f'command = "true"\n{config}')
    said = user.run("spawn", "--models", "A", "B", "--image", old_image, *flags, code=2).stderr
    assert f"would ignore {named}. Run `launcher build-push`" in said
    assert runpod.creates() == []


def test_an_image_that_the_release_built_here_is_known_without_its_registry(user, release, runpod):
    code = "from launcher.project import Project; from launcher.image.record import remember"
    code += "; remember(Project(), 'sha256:0', '127.0.0.1:9/me/job@sha256:0', None)"
    subprocess.run([release.python, "-c", code], cwd=user.project, env=user.env, check=True)
    del user.env["MAYFLY_IMAGE"]
    user.write("launcher.toml", "strict = true")
    assert "would ignore strict" in user.run("spawn", "--", "true", code=2).stderr


def test_vast_refuses_it_too_and_doctor_warns_of_the_image(user, vast, old_image):
    user.env |= {"MAYFLY_IMAGE": old_image, "DOCKER_HOST": f"unix://{user.scratch}/none.sock"}
    user.write("launcher.toml", 'command = "true"\nstrict = true')
    assert "would ignore strict" in user.run("spawn", code=2).stderr
    (image,) = [check for check in user.json("doctor")["checks"] if check["name"] == "image"]
    assert (image["status"], OLD_AGENT in image["detail"]) == ("warning", True)


@pytest.mark.parametrize("flags", [[], ["--models", "A", "B", "--pods", "1"], ["--detach"]])
def test_where_the_registry_is_silent_the_agent_refuses_and_ends_its_pod(user, old_pods, flags):
    user.write("launcher.toml", "strict = true")
    is_watched = "--detach" not in flags
    done = user.run("spawn", *flags, "--", "touch $SCRATCH/trained", code=int(is_watched))

    until(lambda: not old_pods.existing())
    assert not is_watched or "would ignore strict. Run `launcher build-push`" in done.stderr
    runs = user.json("status")
    assert {(run["status"], run["reason"]) for run in runs} == {("failed", "bad_spec")}
    assert all("launcher build-push" in run["detail"] for run in runs)
    assert (len(old_pods.pods), list(user.scratch.iterdir())) == (1, [])
