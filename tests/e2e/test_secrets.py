"""What a job, a log and the store get to see of secrets and keys."""

import json
import subprocess
import sys

import psutil

from agent.core.records import pod_env
from agent.core.store.address import SECRET_VARIABLES
from tests.support.processes import REPOSITORY, until, with_variable
from tests.support.runpod_stand_in import ACCOUNT_KEY
from tests.support.s3_server import SECRET_KEY

TOKEN = "hf_QmVzdFRva2VuRXZlcjEyMzQ1"
PASSWORD = """p"a\\s/s'w$o rd&1"""
# It looks only at the processes of its own pod.
LOOK = """
import os, psutil
mark = os.environ["RUNPOD_POD_ID"]
with open(os.path.join(os.environ["SCRATCH"], "seen"), "a") as seen:
    for process in psutil.Process().parents():
        if process.environ().get("RUNPOD_POD_ID") != mark:
            break
        entrypoint = process
    for process in (entrypoint, *entrypoint.children(recursive=True)):
        try:
            print(process.cmdline(), process.environ(), file=seen)
        except psutil.Error:
            pass
"""


def test_no_process_of_a_pod_shows_a_key_and_the_pod_still_ends(user, runpod):
    user.write("look.py", LOOK)
    user.env["MAYFLY_WEBHOOK"] = "http://127.0.0.1:9/secret-hook"
    job = f"{sys.executable} look.py; echo 1 > {{output}}/x; echo up > $SCRATCH/up; sleep 600"
    user.json("spawn", "--models", "A", "B", "--pods", "1", "--send-account-key", "--", job)
    user.wait_for("up")

    seen = (user.scratch / "seen").read_text()
    assert seen.count("'-m', 'agent']") == 2
    assert seen.count("entrypoint-self-terminate.sh']") == 2  # the script and its watchdog
    for key in (SECRET_KEY, ACCOUNT_KEY, runpod.pod.key, "secret-hook"):
        assert key not in seen

    of_pod = with_variable("RUNPOD_POD_ID", runpod.pod.id)
    agents = [
        p
        for p in psutil.process_iter(["cmdline"])
        if p in of_pod and "agent" in (p.info["cmdline"] or ())
    ]
    min(agents, key=lambda agent: agent.create_time()).kill()
    until(lambda: runpod.pod.ended_by == "delete by pod")
    assert user.outputs("A") == {"x": b"1\n"}


def test_a_secret_in_the_settings_reaches_the_job_and_nothing_else(user, runpod, s3, volume):
    user.env |= {"HF_TOKEN": TOKEN, "PASSWORD": PASSWORD}
    user.write(
        "launcher.toml",
        f"""
        secrets = ["HF_TOKEN", "PASSWORD"]
        setup = "echo {TOKEN} > $SCRATCH/setup"
        resume_args = [{json.dumps(PASSWORD)}]
        env.HEADER = "Bearer {TOKEN}"
        """,
    )
    user.write(
        "job.sh",
        """
        printf '%s\\n' "$@" "$HEADER" > $SCRATCH/got
        env | grep --color=always hf_; echo -n "me:$2" | base64; printf '%q\\n' "$2"
        printf 'C1 \\302\\2332J\\n'
        echo 1 > $MAYFLY_CHECKPOINT_DIR/step
        [ -n "$MAYFLY_RESUMED" ]
        """,
    )
    launch = ("--models", "A", "--grid", f"t={TOKEN}", "--", "bash", "job.sh", "{t}", PASSWORD)
    said = [user.run("spawn", "--dry-run", *launch), user.run("spawn", "--wait", *launch, code=1)]
    got = (user.scratch / "got").read_text
    assert got().splitlines() == [TOKEN, PASSWORD, f"Bearer {TOKEN}"]
    assert (user.scratch / "setup").read_text() == f"{TOKEN}\n"
    (run,) = user.json("status")
    said += [user.run(command, run["run_id"]) for command in ("status", "logs")]
    said.append(user.run("resume", run["run_id"], "--unproven", "--wait"))
    assert got().splitlines() == [TOKEN, PASSWORD, PASSWORD, f"Bearer {TOKEN}"]

    shown = "".join(done.stdout + done.stderr for done in said)
    assert "HF_TOKEN=***" in shown
    assert "keeps the `resume_args`" not in shown
    assert "\x9b" not in shown
    everything = (shown + repr(s3.contents(volume))).lower()
    assert TOKEN[3:].lower() not in everything
    assert "rd&1" not in everything.replace("\\", "")


def test_the_entrypoint_knows_every_key_that_the_agent_knows():
    script = (REPOSITORY / "entrypoint/entrypoint-self-terminate.sh").read_text()
    function = script[script.index("is_key() {") :].partition("\n}\n")[0]
    names = [*pod_env.KEY_VARIABLES, *SECRET_VARIABLES, f"{pod_env.SIGNED_URL}1", "HOME"]
    loop = f'{function}\n}}\nfor name; do is_key "$name" || echo "$name"; done'
    assert subprocess.check_output(["bash", "-c", loop, "bash", *names], text=True) == "HOME\n"
