"""The agent and the entrypoint's shell end a pod by the same requests, in the same order."""

import json
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest

from agent.clouds import own_pod
from agent.core.records.pod_env import PodEnv
from launcher.providers.registry import CLOUDS
from tests.support import toy_cloud
from tests.support.clock import FakeClock
from tests.support.processes import LoopbackServer, until
from tests.support.stand_in_pod import ENTRYPOINT

POD_KEY, ACCOUNT_KEY = "secret-of-the-pod", "secret-of-the-account"
DELETE, STOP = "DELETE /v2/pods/p1", 'POST /v2/pods/p1/action {"action": "stop"}'
GRAPHQL_TERMINATE, GRAPHQL_STOP = "podTerminate p1", "podStop p1"
VAST_DESTROY = "DELETE /api/v0/instances/p1/"
VAST_STOP = 'PUT /api/v0/instances/p1/ {"state": "stopped"}'
ENDS = "ends the pod"  # an answer: status 200, and then the container is told to shut down


class Pod:
    """A pod with its cloud. `answers` has a list for each request, whose last item repeats."""

    def __init__(self, directory, monkeypatch):
        self.answers, self.keep_disk, self.asked = {}, False, []
        self.directory, self._monkeypatch = directory, monkeypatch
        self.server = LoopbackServer(self._serve)
        self.env = {"PATH": f"{directory}:/usr/bin:/bin", "MAYFLY_RUN_ID": "run"}
        # Whichever cloud the code takes this for, its requests come here.
        self.env |= {f"MAYFLY_{name}_API": self.server.url for name in ("RUNPOD", "VAST", "TOY")}

    def at(self, cloud, described=True, piece_characters=256):
        self.env |= {cloud.pod.id_variable: "p1", cloud.pod.key_variable: POD_KEY}
        self.env["MAYFLY_PROVIDER"] = cloud.name
        if described:
            self.env |= cloud.pod_variables(self.server.url, piece_characters)

    def program(self, name, script):
        (self.directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.directory / name).chmod(0o755)

    def has_runpodctl(self):
        """It passes its words on to the cloud, so that they take their place among the requests."""
        url = '"$RUNPOD_GRAPHQL_URL/runpodctl/$1/$2/$3"'
        self.program("runpodctl", f"exec curl --silent --fail {url}")

    def _serve(self, request):
        asked = f"{request.command} {request.path} {request.body().decode()}".strip()
        if request.path == "/graphql":
            body = json.loads(asked.partition("/graphql")[2])
            asked = f"{body['query'].split()[3].partition('(')[0]} {body['variables']['id']}"
        if ACCOUNT_KEY in request.headers.get("Authorization", ""):
            asked += " by account"
        else:
            assert request.headers.get("Authorization", f"Bearer {POD_KEY}") == f"Bearer {POD_KEY}"
        self.asked.append(asked)
        answers = self.answers.get(asked, [403])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if answer == ENDS:
            self.shut_down()
        if answer == "a web page":
            return request.answer(200, b"<html>This API has been retired.</html>")
        if answer == "hang up":
            return request.hang_up()
        status, reply = (answer, {}) if isinstance(answer, int) else (200, answer)
        return request.answer(status, json.dumps({} if reply == ENDS else reply).encode())


class ByAgent(Pod):
    def end(self):
        self._monkeypatch.setenv("PATH", self.env["PATH"])
        self._stop, clock = SimpleNamespace(signalled=False), FakeClock()
        clock.after(3600, lambda: pytest.fail(f"the pod never ended: {self.asked[:20]}"))
        own_pod.terminate(PodEnv(self.env), self.keep_disk, self._stop, lambda rung: None, clock)
        return self.asked

    def shut_down(self):
        self._stop.signalled = True


class ByShell(Pod):
    """No agent starts, and `sleep` returns at once."""

    def start(self):
        if not shutil.which("curl"):
            pytest.skip("needs curl")
        if not (self.directory / "sleep").exists():
            self.program("sleep", "")
        env = self.env | {"MAYFLY_PYTHON": "false", "MAYFLY_WORK_DIR": str(self.directory)}
        if self.keep_disk:
            env["MAYFLY_KEEPS_DISK"] = "1"
            (self.directory / "run").mkdir()
            (self.directory / "run/unsaved").touch()
        self.console = self.directory / "console"
        with self.console.open("wb") as console:
            self.process = subprocess.Popen([ENTRYPOINT], env=env, stdout=console, stderr=console)

    def end(self):
        self.start()
        try:
            assert self.process.wait(60) == 0
        finally:
            self.process.kill()
        said = self.console.read_text()
        assert [line for line in said.splitlines() if not line.startswith("[mayfly]")] == []
        assert "secret-of" not in said
        return self.asked

    def shut_down(self):
        self.process.send_signal(signal.SIGTERM)


@pytest.fixture(params=[ByAgent, ByShell], ids=["agent", "shell"])
def pod(request, tmp_path, monkeypatch):
    pod = request.param(tmp_path, monkeypatch)
    pod.at(CLOUDS["runpod"])
    yield pod
    pod.server.close()


def forget_the_cloud(pod):
    for name in list(pod.env):
        if name.startswith(("MAYFLY_POD_CLOUD_", "MAYFLY_PROVIDER", "RUNPOD_")):
            del pod.env[name]


def test_each_way_is_tried_with_each_key_and_runpodctl_before_stopping(pod):
    pod.env["MAYFLY_ACCOUNT_KEY"] = ACCOUNT_KEY
    pod.has_runpodctl()
    pod.answers = {
        GRAPHQL_TERMINATE: [{"errors": [{"message": "Unauthorized"}]}],
        f"{STOP} by account": [ENDS],
    }
    assert pod.end() == [
        *(DELETE, f"{DELETE} by account"),
        *(GRAPHQL_TERMINATE, f"{GRAPHQL_TERMINATE} by account"),
        "GET /graphql/runpodctl/remove/pod/p1",
        *(STOP, f"{STOP} by account"),
    ]


@pytest.mark.parametrize("retired", [410, 404, 503, "hang up", "a web page"])
def test_with_graphql_retired_a_pod_that_may_not_delete_itself_stops(pod, retired):
    pod.has_runpodctl()
    pod.answers = {GRAPHQL_TERMINATE: [retired], STOP: [ENDS]}
    asked = pod.end()
    assert (asked[0], asked[-1], asked.count(STOP)) == (DELETE, STOP, 1)
    if isinstance(retired, int) and retired < 500:
        assert asked == [DELETE, GRAPHQL_TERMINATE, "GET /graphql/runpodctl/remove/pod/p1", STOP]


def test_with_graphql_retired_the_account_key_deletes_the_pod(pod):
    pod.env["MAYFLY_ACCOUNT_KEY"] = ACCOUNT_KEY
    pod.answers = {GRAPHQL_TERMINATE: [410], f"{DELETE} by account": [ENDS], STOP: [ENDS]}
    assert pod.end() == [DELETE, f"{DELETE} by account"]


def test_with_graphql_retired_and_all_else_refused_the_pod_keeps_asking(pod):
    pod.answers = {GRAPHQL_TERMINATE: [410], DELETE: [*[403] * 9, ENDS]}
    assert pod.end() == [*[DELETE, GRAPHQL_TERMINATE, STOP] * 9, DELETE]


def test_nothing_is_tried_after_a_request_that_works(pod):
    pod.env["MAYFLY_ACCOUNT_KEY"] = ACCOUNT_KEY
    pod.answers = {DELETE: [ENDS]}
    assert pod.end() == [DELETE]


def test_an_outage_is_waited_out_without_exiting_or_stopping(pod):
    pod.answers = {DELETE: [503, "hang up", 429, ENDS], GRAPHQL_TERMINATE: [502]}
    assert pod.end() == [*[DELETE, GRAPHQL_TERMINATE] * 3, DELETE]


def test_after_six_rounds_of_an_outage_the_pod_is_stopped(pod):
    pod.answers = {DELETE: [503], STOP: [ENDS]}
    assert pod.end() == [*[DELETE, GRAPHQL_TERMINATE] * 7, STOP]


def test_a_way_that_is_accepted_and_has_no_effect_is_passed(pod):
    pod.answers = {DELETE: [200], GRAPHQL_TERMINATE: [ENDS]}
    assert pod.end()[:3] == [DELETE, DELETE, GRAPHQL_TERMINATE]


def test_unsaved_results_are_given_up_only_after_three_rounds_of_refusals(pod):
    pod.keep_disk, pod.answers = True, {DELETE: [ENDS]}
    pod.has_runpodctl()
    stops = [STOP, GRAPHQL_STOP, "GET /graphql/runpodctl/stop/pod/p1"]
    assert pod.end() == [*stops * 4, DELETE]


@pytest.mark.parametrize("answers", [[503] * 8, [200] + [403] * 7], ids=["outage", "no effect"])
def test_unsaved_results_are_kept_while_a_stop_may_still_work(pod, answers):
    pod.keep_disk, pod.answers = True, {STOP: [*answers, ENDS]}
    assert set(pod.end()) == {STOP, GRAPHQL_STOP}


def test_a_node_deletes_its_whole_cluster(pod):
    pod.env |= {"MAYFLY_POD_NODES": "2", "MAYFLY_ACCOUNT_KEY": ACCOUNT_KEY}
    member = [{"id": "p1", "cluster": {"rank": 1, "id": "c7"}, "gpu": {"id": "A40"}}]
    pod.answers = {"GET /v2/pods/p1": member, "GET /v2/pods/p1 by account": member}
    pod.answers["DELETE /v2/clusters/c7 by account"] = [ENDS]
    changes = [asked for asked in pod.end() if not asked.startswith("GET")]
    assert changes == ["DELETE /v2/clusters/c7", "DELETE /v2/clusters/c7 by account"]


def test_a_pod_started_by_hand_at_runpod_needs_only_what_runpod_injects(pod):
    forget_the_cloud(pod)
    pod.env |= {"RUNPOD_POD_ID": "p1", "RUNPOD_API_KEY": POD_KEY}
    pod.answers = {STOP: [ENDS]}
    assert pod.end() == [DELETE, GRAPHQL_TERMINATE, STOP]


@pytest.mark.parametrize("description", ["whole", "none", "cut short"])
def test_a_vast_instance_ends_whatever_became_of_its_description(pod, description):
    forget_the_cloud(pod)
    pod.at(CLOUDS["vast"], described=description != "none", piece_characters=100)
    if description == "cut short":
        del pod.env["MAYFLY_POD_CLOUD_2"]
    pod.answers = {VAST_DESTROY: [{"success": False}], VAST_STOP: [ENDS]}
    assert pod.end() == [VAST_DESTROY, VAST_STOP]


def test_a_cloud_that_neither_has_heard_of_is_ended_as_it_is_described(pod):
    forget_the_cloud(pod)
    pod.at(toy_cloud.CLOUD, piece_characters=7)
    pod.answers = {'POST /shelve {"box": "p1"}': [ENDS]}
    assert pod.end() == ['POST /scrap {"box": "p1"}', 'POST /shelve {"box": "p1"}']


@pytest.mark.parametrize("pod", [ByShell], indirect=True)
def test_the_shell_never_exits_at_a_cloud_of_which_it_knows_nothing(pod):
    forget_the_cloud(pod)
    pod.env["MAYFLY_PROVIDER"] = "elsewhere"
    rounds = pod.directory / "rounds"
    pod.program("sleep", f"echo >> {rounds}")
    pod.start()
    try:
        until(lambda: pod.process.poll() or (rounds.exists() and rounds.stat().st_size > 10))
        assert pod.process.poll() is None
    finally:
        pod.process.kill()
        pod.process.wait()
    assert "No way to end a pod at this cloud is known" in pod.console.read_text()
    assert pod.asked == []


@pytest.mark.parametrize("pod", [ByShell], indirect=True)
def test_the_shell_of_a_local_run_leaves_the_rented_machine_under_it_alone(pod):
    pod.env["MAYFLY_PROVIDER"] = "local"
    pod.start()
    assert (pod.process.wait(60), pod.asked) == (1, [])


@pytest.mark.parametrize("pod", [ByShell], indirect=True)
def test_the_shell_puts_no_key_among_the_arguments_of_curl(pod):
    words = pod.directory / "words"
    pod.program("curl", f'echo "$@" >> {words}; exec {shutil.which("curl")} "$@"')
    pod.answers = {DELETE: [ENDS]}
    pod.end()
    assert "/v2/pods/p1" in words.read_text()
    assert POD_KEY not in words.read_text()
