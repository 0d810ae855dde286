"""Two launchers, and two pods, that go for one run at the same moment."""

from tests.support.processes import until

NOTE_SETUP = 'setup = "echo $RUNPOD_POD_ID >> $SCRATCH/setups"'


def test_of_two_resumes_one_rents_a_pod_and_the_other_says_why_not(user, runpod):
    first = user.spawn('[ -e "$SCRATCH/again" ] && sleep 600', "--wait", code=1)
    (user.scratch / "again").touch()

    both = [user.start("resume", first["run_id"]) for _ in range(2)]
    errors = [launcher.communicate()[1] for launcher in both]

    assert sorted(launcher.returncode for launcher in both) == [0, 2], errors
    assert len(runpod.pods) == 2
    assert all(user.status()["run_id"] in error for error in errors)


def test_of_two_pods_that_start_together_one_ends_before_setup(user, runpod):
    user.write("launcher.toml", NOTE_SETUP)
    runpod.will_start = lambda request: False
    user.spawn("echo trained > {output}/model", "--detach")
    runpod.create(runpod.pod.request)

    for pod in runpod.pods.values():
        pod.start()
    until(lambda: not runpod.billing())

    assert (user.scratch / "setups").read_text().split() == [user.status()["pod_id"]]
    assert user.outputs() == {"model": b"trained\n"}


def test_a_finished_run_names_the_pod_that_trained_and_not_the_one_on_record(user, runpod):
    user.write("launcher.toml", NOTE_SETUP)
    runpod.will_start = lambda request: False
    user.spawn("true", "--detach")
    on_record = runpod.pod
    runpod.create(on_record.request)
    (twin,) = (pod for pod in runpod.pods.values() if pod is not on_record)

    for pod in (twin, on_record):
        pod.start()
        until(lambda pod=pod: pod.status == "TERMINATED")

    assert (user.scratch / "setups").read_text().split() == [twin.id]
    assert user.status()["pod_id"] == twin.id
