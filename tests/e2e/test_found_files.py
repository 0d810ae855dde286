"""What a job writes outside {output}, from `spawn` to `fetch`."""

import os
import shutil
import subprocess

from tests.support.user import files_of

UNTOLD = """
mkdir -p out lightning_logs/version_0/checkpoints outputs/2026-01-01/10-00-00 models empty
head -c 5000000 /dev/urandom > out/ckpt.pt; cp out/ckpt.pt $SCRATCH/copy
echo lightning > 'lightning_logs/version_0/checkpoints/epoch=0-step=9.ckpt'
echo hydra > outputs/2026-01-01/10-00-00/main.log
echo rust > models/dqn.ot; ln -s dqn.ot models/latest
echo dot > .state; echo odd > 'a b é*.txt'
printf '#!/bin/sh\\n' > again.sh; chmod 755 again.sh
echo more >> notes.txt; echo changed > built/changed.txt; echo beside > built/new.txt
cat train.sh built/tool > /dev/null; rm doomed.txt
"""

NO_RESULTS = """
mkdir -p pkg/__pycache__ env/lib target/release .git .ssh wandb/run out/wandb
echo x | tee pkg/__pycache__/a.cpython-311.pyc old.pyc env/pyvenv.cfg env/lib/model.pt \
  target/CACHEDIR.TAG target/release/model.bin .git/HEAD .ssh/id .env .env.local out/.netrc \
  wandb/run/a.txt out/wandb/b.txt out/a.scratch out/kept.scratch $MAYFLY_OUTPUT_DIR/b.scratch \
  $MAYFLY_OUTPUT_DIR/.env_stats.json
"""


def test_all_that_the_command_wrote_comes_back_and_nothing_else(user):
    user.write("train.sh", UNTOLD + NO_RESULTS)
    user.write("notes.txt", "mine\n")
    user.write("doomed.txt", "")
    user.write(
        "launcher.toml",
        """
        setup = "mkdir built && echo setup | tee built/tool built/changed.txt"
        outputs.exclude = ["wandb", "*.scratch", "!kept.scratch"]
        """,
    )
    run = user.spawn("sh -e train.sh", "--wait")
    (warning,) = run["warnings"]
    assert "often hold keys: .env, .env.local, out/.netrc." in warning
    assert run["outputs_complete"]

    folder = user.project / user.run("fetch", "A").stdout.strip()

    assert files_of(folder) == {
        "out/ckpt.pt": (user.scratch / "copy").read_bytes(),
        "lightning_logs/version_0/checkpoints/epoch=0-step=9.ckpt": b"lightning\n",
        "outputs/2026-01-01/10-00-00/main.log": b"hydra\n",
        "models/dqn.ot": b"rust\n",
        "models/latest": b"rust\n",
        ".state": b"dot\n",
        "a b é*.txt": b"odd\n",
        "again.sh": b"#!/bin/sh\n",
        "notes.txt": b"mine\nmore\n",
        "built/changed.txt": b"changed\n",
        "built/new.txt": b"beside\n",
        "out/kept.scratch": b"x\n",
        "b.scratch": b"x\n",
        ".env_stats.json": b"x\n",
    }
    assert os.readlink(folder / "models/latest") == "dqn.ot"
    assert os.access(folder / "again.sh", os.X_OK)
    assert (folder / "empty").is_dir()
    assert (user.project / "notes.txt").read_text() == "mine\n"


def test_output_wins_a_clash_in_fetch_and_in_a_download_of_the_runs_folder(user, runpod):
    user.write(
        "train.sh",
        """
        mkdir both folder_here $1/both $1/file_here
        echo found | tee model.pt both/same both/found folder_here/a file_here
        cd $1; echo declared | tee model.pt both/same both/declared folder_here file_here/a
        """,
    )
    run_id = user.spawn("sh -e train.sh {output}", "--wait")["run_id"]
    user.run("download", f"models/A/{run_id}", user.home / "got")

    declared = ["model.pt", "both/same", "both/declared", "folder_here", "file_here/a"]
    clashed = [f"project/{p}" for p in ("model.pt", "both/same", "folder_here/a", "file_here")]
    assert user.outputs() == (
        dict.fromkeys(declared, b"declared\n") | dict.fromkeys([*clashed, "both/found"], b"found\n")
    )
    downloaded = files_of(user.home / "got").items()
    assert {path.removeprefix(f"{run_id}/"): data for path, data in downloaded} == user.outputs()


def test_a_fetch_into_the_project_replaces_no_file_of_the_users(user):
    user.write("config.yaml", "lr: 1\n")
    user.spawn(
        "mkdir out logs data; echo run | tee config.yaml out/model.pt out/same logs/a data/a new",
        "--wait",
    )
    user.write("out/model.pt", "own\n")
    user.write("out/same", "run\n")
    user.write("logs", "a file where the run has a folder\n")
    (user.project / "data").symlink_to(user.scratch)
    (user.home / "link").symlink_to(user.project)

    def visible():
        return {p: data for p, data in files_of(user.project).items() if p[0] != "."}

    own = visible()
    added = ["new", *(f"project/{p}" for p in ("config.yaml", "out/model.pt", "logs/a", "data/a"))]
    for target in (".", user.home / "link"):
        done = user.run("fetch", "A", "-o", target)

        assert visible() == own | dict.fromkeys(added, b"run\n")
        assert not any(user.scratch.iterdir())
        assert "out/model.pt differs and stays as it is" in done.stderr

        user.write("new", "edited\n")
        before = visible()
        user.run("fetch", "A", "-o", target)
        assert visible() == before | {"project/new": b"run\n"}

        shutil.rmtree(user.project / "project")
        (user.project / "new").unlink()


def test_a_found_file_with_a_secret_is_left_and_named(user, runpod, s3, volume):
    user.env["HF_TOKEN"] = token = "hf_abcdefghijklmnop0123"
    user.write("launcher.toml", 'secrets = ["HF_TOKEN"]')
    user.write(
        "train.sh",
        """
        mkdir -p out/checkpoint-1; echo weights > out/checkpoint-1/model.pt
        echo "{\\"token\\": \\"$HF_TOKEN\\"}" > out/checkpoint-1/args.json
        env > env.txt; echo "$HF_TOKEN" > "named-$HF_TOKEN"
        """,
    )
    run = user.spawn("sh -e train.sh", "--wait")

    (warning,) = run["warnings"]
    assert all(name in warning for name in ("env.txt", "out/checkpoint-1/args.json", "secrets"))
    assert run["outputs_complete"]
    assert user.outputs() == {"out/checkpoint-1/model.pt": b"weights\n"}
    assert token not in repr(s3.contents(volume))


def test_outputs_paths_adds_places_on_the_pod(user, runpod):
    runpod.pod_env["HOME"] = str(user.home)  # the stand-in's is the agent's working root
    folder, file = user.scratch / "run", user.scratch / "one.pt"
    folder.mkdir()
    (folder / "older").write_text("no work of the job")
    user.write("launcher.toml", f'outputs.paths = ["{folder}", "{file}", "~/saves", "../beside"]')
    run = user.spawn(
        f"mkdir ~/saves ../beside; echo 1 | tee {folder}/a.pt {file} ~/saves/b.pt ../beside/c.pt",
        "--wait",
    )
    assert run["warnings"] == []
    paths = [f"{folder}/a.pt"[1:], str(file)[1:], "saves/b.pt", "beside/c.pt"]
    assert user.outputs() == dict.fromkeys(paths, b"1\n")


def test_a_place_above_the_store_and_the_agents_folders_leaves_them_out(user):
    above = user.scratch.parent
    user.write("launcher.toml", f'outputs.paths = ["{above}"]')
    user.spawn("echo 1 | tee $SCRATCH/a own", "--wait")
    assert user.outputs() == {f"{user.scratch}/a"[1:]: b"1\n", "own": b"1\n"}


BAD_SETTINGS = [
    ('outputs.paths = ["/"]', "far more than results"),
    ('outputs.paths = ["~"]', "far more than results"),
    ('outputs.paths = [".."]', "far more than results"),
    ('outputs.paths = [""]', "[outputs] paths"),
    ('outputs.paths = ["out"]', "saved anyway"),
    ('outputs.paths = ["/tmp/run*"]', "no plain path"),
    ('outputs.paths = ["$HOME/run"]', "no plain path"),
    ('outputs.paths = ["{output}/run"]', "saved anyway"),
    ('outputs.paths = ["/tmp/a", "/tmp/a/b"]', "overlap"),
    ('outputs.paths = ["/workspace/models"]', "in the store"),
    ('outputs.paths = ["//tmp/../workspace"]', "in the store"),
    ('outputs.paths = ["/opt/mayfly/agent"]', "the agent's own"),
    ('outputs.paths = ["../logs"]', "the agent's own"),
    ("outputs.paths = [5]", "outputs.paths"),
    ('outputs.exclude = ["!"]', "[outputs] exclude"),
    ("outputs.exclude = true", "outputs.exclude"),
    ("outputs.max_size = 5", '"5GB"'),
    ("outputs.max_size = -1", '"5GB"'),
    ("outputs.max_size = true", '"5GB"'),
    ("outputs.max_size = inf", '"5GB"'),
    ('outputs.max_size = "lots"', '"5GB"'),
    ('outputs.max_size = "1,5GB"', '"5GB"'),
    ('outputs.max_size = "5 minutes"', '"5GB"'),
    ('outputs.maxsize = "5GB"', "max_size"),
    ('outputs = ["out"]', "[outputs]"),
    ('max_size = "5GB"', "[outputs]"),
    ("isolate = true", "[group]"),
    ('group.isolate = "perhaps"', "group.isolate"),
    ('strict = "very"', "strict"),
    ("resume_args = 5", "resume_args"),
    ('resume_args = "--from \'x"', "resume_args"),
    ('resume_args = "--resume; echo"', "only arguments"),
    ('models.A.outputs.paths = ["/"]', "far more than results"),
]


def test_a_bad_setting_is_refused_before_renting(user, runpod):
    for setting, told in BAD_SETTINGS:
        user.write("launcher.toml", setting)
        assert told in user.run("spawn", "--models", "A", "--", "true", code=2).stderr, setting
    assert not runpod.pods


def test_the_local_store_is_refused_as_a_place(user):
    user.write("launcher.toml", f'outputs.paths = ["{user.project}/.mayfly/store/models"]')
    assert "in the store" in user.run("spawn", "--models", "A", "--", "true", code=2).stderr


def test_each_model_can_have_its_own_outputs(user):
    user.write(
        "launcher.toml",
        """
        outputs.max_size = 0
        models.B.outputs = {max_size = "1.5 GiB", exclude = "x"}
        """,
    )
    a, b = user.json("spawn", "--models", "A", "B", "--wait", "--", "echo {model} | tee x y")
    assert (user.outputs("A"), user.outputs("B"), b["warnings"]) == ({}, {"y": b"B\n"}, [])
    assert "x (2 bytes), y (2 bytes)" in a["warnings"][0]
    assert a["outputs_complete"]


def test_on_vast_the_workspace_is_no_store(user, vast):
    user.write("launcher.toml", 'outputs.paths = ["/workspace/run"]')
    user.run("spawn", "--models", "A", "--dry-run", "--", "true")


def test_fetched_results_are_not_sent_with_the_next_run(user):
    subprocess.run(["git", "init", "-q"], cwd=user.project, check=True)
    user.spawn("echo 1 > model.pt", "--wait")
    user.run("fetch", "A")
    user.spawn("find . -name model.pt > seen", "--wait")
    assert user.outputs() == {"seen": b""}
