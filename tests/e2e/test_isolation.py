"""Runs that share a pod, with a working copy each and without."""

import pytest

from tests.support import s3_proxy
from tests.support.stored_saves import await_stored

# Goes on from out/ if it is there, as a script does that looks for its own last checkpoint.
TRAIN = """
mkdir -p out; before=$(cat out/ckpt.pt 2>/dev/null || true)
echo "$before$1" > out/ckpt.pt; echo $1 > out/$1.txt
echo up > $SCRATCH/$1
until [ -e $SCRATCH/go ]; do sleep 0.1; done
"""
SIDE_BY_SIDE = ("--gpu-count", "2")


def spawn(user, command, *flags, code=0):
    shared = ("--group", "g", "--models", "a", "b", "--pods", "1")
    return user.json("spawn", *shared, *flags, "--", command, code=code)


def lose_the_pod_once_both_have_saved(user, runpod, runs):
    for run in runs:
        await_stored(user, run, ["out/ckpt.pt"], [f"out/{run['model']}.txt"])
    runpod.pod.end("TERMINATED", "the host")
    (user.scratch / "go").touch()


def own_results(model, times):
    return {"out/ckpt.pt": f"{model * times}\n".encode(), f"out/{model}.txt": f"{model}\n".encode()}


def test_isolated_runs_neither_mix_nor_resume_from_each_other(user, runpod):
    user.write("train.sh", TRAIN)
    runs = spawn(user, "sh train.sh {model}", "--isolate", *SIDE_BY_SIDE)
    lose_the_pod_once_both_have_saved(user, runpod, runs)
    assert [user.outputs(model) for model in "ab"] == [own_results(model, 1) for model in "ab"]
    assert "--isolate" in user.run("resume", "g", "--no-isolate", code=2).stderr

    resumed = user.json("resume", "g", "--wait")

    assert resumed[0]["pod_id"] == resumed[1]["pod_id"]
    assert [run["warnings"] for run in resumed] == [[], []]
    assert [user.outputs(model) for model in "ab"] == [own_results(model, 2) for model in "ab"]


def test_isolated_runs_go_on_from_their_own_saves_after_a_restart(user, runpod):
    user.write("train.sh", TRAIN)
    for run in spawn(user, "sh train.sh {model}", "--isolate", *SIDE_BY_SIDE):
        await_stored(user, run, ["out/ckpt.pt"], [f"out/{run['model']}.txt"])
    runpod.pod.restart()
    (user.scratch / "go").touch()
    assert [run["warnings"] for run in user.json("wait", "g")] == [[], []]
    assert [user.outputs(model) for model in "ab"] == [own_results(model, 2) for model in "ab"]


def test_what_an_isolated_run_keeps_beside_its_copy_is_its_own_and_is_restored(user, runpod):
    user.write("train.sh", TRAIN.replace("out", "../out"))
    user.write("launcher.toml", "outputs.paths = ['../out']")
    runs = spawn(user, "sh train.sh {model}", "--isolate", *SIDE_BY_SIDE)
    lose_the_pod_once_both_have_saved(user, runpod, runs)

    user.run("resume", "g", "--wait")

    assert [user.outputs(model) for model in "ab"] == [own_results(model, 2) for model in "ab"]


def test_runs_that_had_a_pod_each_resume_on_one_only_with_their_own_copies(user):
    user.write("train.sh", TRAIN)
    runs = user.json("spawn", "--group", "g", "--models", "a", "b", "--", "sh train.sh {model}")
    for run in runs:
        await_stored(user, run, ["out/ckpt.pt"])
    user.run("down", "g")
    (user.scratch / "go").touch()

    assert "--isolate" in user.run("resume", "g", "--pods", "1", code=2).stderr
    user.run("resume", "g", "--pods", "1", "--isolate", "--wait")

    assert [user.outputs(model) for model in "ab"] == [own_results(model, 2) for model in "ab"]


def test_inputs_and_what_setup_made_stay_shared_and_are_no_results(user):
    user.write("data/rows.csv", "rows\n")
    user.write("data/packed.csv", "packed\n")
    user.write("config.yaml", "sent\n")
    user.write(".gitignore", "data/")
    user.write(
        "launcher.toml",
        '''
        group.isolate = true
        inputs.data = ["data"]
        setup = """
        echo once >> $SCRATCH/setups; mkdir out built ../lib; echo tool > built/tool
        echo lib > ../lib/code; python -m venv --without-pip env
        """
        ''',
    )
    user.write(
        "train.sh",
        """
        stat -Lc %i data/rows.csv built/tool ../lib/code env/pyvenv.cfg > $SCRATCH/$1
        env/bin/python -c 'import sys; print(sys.prefix != sys.base_prefix)' > out/$1
        cat data/packed.csv > data/unpacked.csv; rm data/packed.csv; echo $1 >> config.yaml
        """,
    )
    runs = spawn(user, "sh -e train.sh {model}", "--wait")

    assert [run["warnings"] for run in runs] == [[], []]
    assert (user.wait_for("setups"), user.wait_for("a")) == ("once", user.wait_for("b"))
    for model in "ab":
        assert user.outputs(model) == {
            f"out/{model}": b"True\n",
            "data/unpacked.csv": b"packed\n",
            "config.yaml": f"sent\n{model}\n".encode(),
        }
    assert not any((user.home / ".local/state/mayfly/work").iterdir())


def test_what_an_isolated_run_changes_in_a_shared_file_is_saved_and_named(user):
    user.write("launcher.toml", 'setup = "echo head > table.csv"')
    runs = spawn(user, "echo {model} >> table.csv", "--isolate", "--wait")
    assert [user.outputs(model) for model in "ab"] == [
        {"table.csv": b"head\na\n"},
        {"table.csv": b"head\na\nb\n"},
    ]
    assert all("table.csv" in "".join(run["warnings"]) for run in runs)


def test_a_single_copy_is_saved_with_each_live_run_and_never_restored(user, runpod):
    user.write(
        "train.sh", f"until [ -e $SCRATCH/start ]; do echo . > $SCRATCH/$1; sleep 0.1; done{TRAIN}"
    )
    user.write("launcher.toml", 'resume_args = "resumed"')
    runs = spawn(user, "sh train.sh {model}", *SIDE_BY_SIDE)
    assert user.wait_for("a") == user.wait_for("b")
    (user.scratch / "start").touch()
    for run in runs:
        await_stored(user, run, ["out/ckpt.pt"], ["out/a.txt", "out/b.txt"])
    runpod.pod.end("TERMINATED", "the host")
    (user.scratch / "go").touch()

    told = user.run("resume", "a", "--wait").stderr

    assert "never restored" in told
    assert user.outputs("a") == own_results("a", 1)
    assert {"out/a.txt", "out/b.txt"} <= set(user.outputs(runs[0]["run_id"]))


def test_a_single_copy_gives_each_run_only_what_changed_while_it_was_live(user):
    runs = spawn(user, "ls > {model}.txt", "--wait")
    assert [user.outputs(model) for model in "ab"] == [
        {"a.txt": b"a.txt\n"},
        {"b.txt": b"a.txt\nb.txt\n"},
    ]
    for run in runs:
        (warning,) = run["warnings"]
        assert all(word in warning for word in (f"{run['model']}.txt", "--isolate", "[group]"))


@pytest.mark.parametrize("place", ["{output}", "."])
def test_a_file_that_cannot_be_saved_is_named_and_holds_up_no_other_run(user, runpod, proxy, place):
    def refuse_its_bytes(exchange):
        is_bad = exchange.body == b"forbidden\n"
        (s3_proxy.error(400, "InvalidRequest") if is_bad else s3_proxy.pass_on)(exchange)

    proxy.faults.add("PUT .*/models/", refuse_its_bytes)
    # Modes do not bind root, so the unreadable one is a path longer than any call takes.
    deep = "n=$(printf %0200d 0); for _ in $(seq 25); do mkdir $n; cd $n; done; echo 1 > x"
    faults = f"unreadable) mkdir bad; cd bad; {deep};; refused) echo forbidden > bad;;"
    user.write("train.sh", f"cd $2; echo $1 > good; case $1 in {faults} esac")

    is_declared = place == "{output}"
    flags = ("--models", "unreadable", "refused", "sound", "--pods", "1", "--isolate", "--wait")
    command = f"bash train.sh {{model}} {place}"
    *faulty, sound = user.json("spawn", *flags, "--", command, code=is_declared)

    for run in faulty:
        assert run["outputs_complete"] == (not is_declared)
        assert "bad" in "".join(run["warnings"])
        assert user.outputs(run["model"], code=is_declared) == {
            "good": f"{run['model']}\n".encode()
        }
    assert (sound["status"], sound["warnings"]) == ("succeeded", [])
    assert user.outputs("sound") == {"good": b"sound\n"}
    assert runpod.pod.ended_by == "delete by pod"
