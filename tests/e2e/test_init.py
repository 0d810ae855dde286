"""`launcher init`: the files that it writes, and the volume that it sets up."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
from dotenv import dotenv_values

from agent.core.placeholders import PLACEHOLDERS, to_argv
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.init.config_text import config_text, guess_project
from launcher.project.config_file import read_config_file
from launcher.terminal import prompts

TRAIN = """\
import argparse
argparse.ArgumentParser().add_argument("--output-dir")
"""
MAIN = "if __name__ == '__main__': pass\n"
CREATE = ("init", "--create-volume", "--data-center", "eu-ro-1")

needs_cargo = pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")


def config_for(user, files):
    for path, text in files.items():
        user.write(path, text)
    return tomllib.loads(config_text(user.project, guess_project(user.project, Reporter())))


def keys(user):
    return {name: v for name, v in dotenv_values(user.project / ".env.runpod").items() if v}


def creates(runpod):
    return [body for call, _, body in runpod.calls if call == "POST /v2/network-volumes"]


@pytest.fixture
def account(user, runpod):
    """A RunPod key, and no volume yet."""
    for name in [n for n in user.env if n.startswith(("RUNPOD_S3", "RUNPOD_VOLUME"))]:
        del user.env[name]
    runpod.volumes.clear()
    return runpod


def test_a_python_project_is_accepted_as_init_leaves_it(user):
    user.write("train.py", TRAIN)
    user.write("data/x.csv", "1,2\n")
    user.run("init")
    assert (user.project / ".env.runpod").stat().st_mode & 0o777 == 0o600
    assert (user.project / ".gitignore").read_text() == ".env.runpod\n"
    done = user.run("spawn", "--dry-run")
    assert "would run: python train.py --output-dir {output}" in done.stdout
    assert "local inputs (1 file, 4 bytes)" in done.stderr


def test_a_cargo_workspace_is_accepted_once_it_is_built(user):
    user.write("Cargo.toml", '[workspace]\nmembers = ["crates/*"]\n')
    user.write("crates/cli/Cargo.toml", '[package]\nname = "cli"\n')
    user.write("crates/cli/src/main.rs", "")
    user.write(
        "crates/ml/Cargo.toml",
        '[package]\nname = "ml"\n[[example]]\nname = "train_dqn"\nrequired-features = ["gpu"]\n',
    )
    user.write("crates/ml/examples/train_ppo/main.rs", "")
    user.write("scripts/plot.py", MAIN)
    said = user.run("init").stderr
    assert "--example train_dqn --example train_ppo --features ml/gpu" in said
    binaries = read_config_file(user.project / "launcher.toml")["inputs"]["binaries"]
    assert [b.partition("release/")[2] for b in binaries] == [
        "examples/train_dqn",
        "examples/train_ppo",
    ]
    for binary in binaries:
        user.write(binary, "#!/bin/sh\n", 0o755)
    planned = {run["model"]: run["command"] for run in user.json("spawn", "--dry-run")}
    assert planned == {"dqn": "train_dqn {output}", "ppo": "train_ppo {output}"}


def rust_program(name):
    return f"""fn main() {{
        std::fs::create_dir("models").unwrap();
        std::fs::write("models/{name}.bin", "{name}").unwrap();
    }}"""


def build(user, command):
    env = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
    subprocess.run([*command.split(), "--offline"], cwd=user.project, env=env, check=True)


@needs_cargo
def test_each_model_of_a_cargo_project_runs_its_own_binary(user, runpod):
    models = ["dqn", "ppo"]
    user.write("Cargo.toml", '[package]\nname = "ml"\nversion = "0.1.0"\n')
    user.write("src/lib.rs", "")
    for model in models:
        user.write(f"examples/train_{model}.rs", rust_program(model))
    build(user, re.search("Build before you spawn: (.*)", user.run("init").stderr)[1])

    user.run("spawn", "--models", *models, "--wait")

    for model in models:
        assert user.outputs(model) == {f"models/{model}.bin": model.encode()}


@needs_cargo
def test_of_six_binaries_only_the_one_that_the_command_names_is_needed(user, runpod):
    user.write("Cargo.toml", '[workspace]\nmembers = ["crates/*"]\n')
    for name in ("bench", "convert", "fit", "plot", "score", "serve"):
        user.write(f"crates/{name}/Cargo.toml", f'[package]\nname = "{name}"\nversion = "0.1.0"\n')
        user.write(f"crates/{name}/src/main.rs", rust_program(name))
    user.run("init")
    build(user, "cargo build --release --bin fit")

    assert "No binary matches target/release/bench in" in user.run("spawn", code=2).stderr
    assert not runpod.pods
    user.spawn("fit", "--wait")
    assert user.outputs() == {"models/fit.bin": b"fit"}


def test_the_command_stops_at_its_first_error(user):
    user.run("init")
    run = user.spawn("sh -c 'exit 3'\ntouch went-on", "--wait", code=1)
    assert (run["status"], run["exit_code"]) == ("failed", 3)
    assert user.outputs() == {}


def test_runs_that_share_a_pod_do_not_mix_their_files(user, runpod):
    user.write("train.py", "import sys\nprint(sys.argv[1], file=open('scores.txt', 'a'))\n")
    user.run("init")
    runs = user.json(
        "spawn", "--models", "a", "b", "--pods", 1, "--wait", "--", "python train.py {model}"
    )
    assert [run["warnings"] for run in runs] == [[], []]
    assert [user.outputs(model) for model in "ab"] == [
        {"scores.txt": b"a\n"},
        {"scores.txt": b"b\n"},
    ]


@pytest.mark.parametrize("script", ['a "b" \\ $c/train \'é😀.py', "-train.py", "{model}/train.py"])
def test_odd_names_stay_valid_toml_and_shell(user, script):
    user.project = user.project / os.fsdecode(b'my "pro\\ject"\n\x7f\xff')
    config = config_for(user, {script: "print('ran')"})
    assert config["name"] == 'my "pro\\ject"---'
    argv = to_argv(config["command"], dict.fromkeys(PLACEHOLDERS.values(), "x"))
    assert subprocess.check_output(argv, cwd=user.project, env=user.env) == b"ran\n"


def test_every_commented_key_is_valid(user, runpod, volume, proxy):
    user.run("init")
    file = user.project / "launcher.toml"
    text, uncommented = re.subn(r"(?m)^# (?=\w+ = |\[)", "", file.read_text())
    assert uncommented == 21
    user.write("requirements.txt", "")
    file.write_text(text.replace("my-bucket", volume))
    user.write("bin/train", "#!/bin/sh\n", 0o755)
    user.write("data/x.csv", "")
    user.env |= {
        "HF_TOKEN": "hf_0123456789",
        "AWS_ENDPOINT_URL": proxy.url,
        "AWS_ACCESS_KEY_ID": user.env["RUNPOD_S3_ACCESS_KEY"],
        "AWS_SECRET_ACCESS_KEY": user.env["RUNPOD_S3_SECRET"],
        "MAYFLY_MAX_PRICE": "2",
    }
    del user.env["MAYFLY_PROVIDER"]
    (run,) = user.json("spawn", "--dry-run")
    assert (run["model"], run["request"]["gpu"]["id"]) == ("large", "NVIDIA A100 80GB PCIe")


def test_what_exists_is_kept_and_a_tracked_key_file_is_named(user):
    mine = {"launcher.toml": 'command = "mine"\n', ".env.runpod": "HF_TOKEN=hf_mine\n"}
    for path, text in mine.items():
        user.write(path, text)
    subprocess.run("git init -q && git add .", shell=True, cwd=user.project, env=user.env)
    assert "git rm --cached .env.runpod" in user.run("init").stderr
    assert set(user.json("init")["files"].values()) == {"kept"}
    assert {path: (user.project / path).read_text() for path in mine} == mine


def test_a_volume_is_created_once_after_its_price_even_if_the_reply_is_lost(user, account):
    user.write(".env.runpod", b"# mine\r\nHF_TOKEN='a b'", 0o600)
    said = user.run(*CREATE, "--size", 100, typed="n\n", code=1).stderr
    assert "100 GB in EU-RO-1 cost $7.00 a month" in said
    assert creates(account) == []

    account.faults.add("POST /v2/network-volumes", "lose reply")
    user.run(*CREATE, "--size", 100, typed="y\n")
    user.run(*CREATE, "--yes")
    assert creates(account) == [
        {"name": "mayfly-project", "size": 100, "dataCenter": "EU-RO-1", "type": "STANDARD"}
    ]
    (volume,) = account.volumes
    assert keys(user) == {
        "HF_TOKEN": "a b",
        "RUNPOD_VOLUME_ID": volume,
        "RUNPOD_S3_REGION": "EU-RO-1",
    }
    assert (user.project / ".env.runpod").stat().st_mode & 0o777 == 0o600


def test_only_places_with_the_s3_api_are_offered(user, account):
    said = user.run("init", "--create-volume", "--data-center", "US-TX-3", "-y", code=2).stderr
    assert "one of: EU-RO-1, EUR-IS-1, US-CA-2, US-KS-2." in said
    account.volumes |= {"far": "US-TX-3", "near": "US-KS-2"}
    listed = json.loads(user.ask("init", "--list-volumes", "--json"))
    assert [(v["id"], v["has_s3"]) for v in listed] == [("far", False), ("near", True)]
    assert "has no S3 API" in user.run("init", "--volume", "far", code=2).stderr
    user.run("init", "--volume", "near")
    assert keys(user) == {"RUNPOD_VOLUME_ID": "near", "RUNPOD_S3_REGION": "US-KS-2"}
    assert "has the volume near" in user.run(*CREATE, "--yes", code=2).stderr
    assert creates(account) == []


def test_a_terminal_is_led_through_creating_a_volume(user, account):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\n20\n2\ny\n")
    subprocess.run([user.launcher, "init"], cwd=user.project, env=user.env, stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert [(c["size"], c["dataCenter"]) for c in creates(account)] == [(20, "EUR-IS-1")]


def test_a_silent_pipe_does_not_hang_a_question(monkeypatch):
    monkeypatch.setattr(prompts, "PIPE_WAIT_S", 0.01)
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "w"):
        monkeypatch.setattr("sys.stdin", stdin)
        with pytest.raises(ConfigError, match="Give --yes"):
            prompts.agrees("Create it?")


@pytest.mark.parametrize(
    ("source", "args", "said"),
    [
        (
            "parser.add_argument('--resume')",
            "--resume {last_save}",
            "it adds: --resume {last_save}\n",
        ),
        ("import lightning\nt.fit('\\d')", None, "To do: For `resume`, pass a flag to trainer.fit"),
    ],
)
def test_init_says_what_it_made_of_the_script(user, source, args, said):
    user.write("train.py", source)
    user.env["PYTHONWARNINGS"] = "default:invalid escape"
    shown = user.run("init").stderr
    assert said in shown
    assert "invalid escape" not in shown
    assert tomllib.loads((user.project / "launcher.toml").read_text()).get("resume_args") == args
