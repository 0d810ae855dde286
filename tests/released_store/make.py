"""Has the real release write store.tar.gz: pytest -n0 tests/released_store/make.py"""

import io
import tarfile
from pathlib import Path

from tests.support.processes import until
from tests.support.release import Release

# Four steps, each saved. But for the model `done`, a first attempt gets no further than two.
TRAIN = """
import json, os, pathlib, sys, time

model, output = os.environ["MAYFLY_MODEL"], pathlib.Path(os.environ["MAYFLY_OUTPUT_DIR"])
saves = output if model == "trainer" else pathlib.Path(os.environ["MAYFLY_CHECKPOINT_DIR"])
first = max((int(f.read_text()) for f in saves.glob("checkpoint-*/model.bin")), default=0)
with open(output / "starts.log", "a") as starts:
    print(first, os.environ.get("MAYFLY_RESUMED", "-"), open("data/rows").read(), file=starts)
for step in range(first + 1, 5):
    (folder := saves / f"checkpoint-{step}").mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.bin").write_text(str(step))
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    if model == "failed":
        (saves / "latest").write_text(folder.name)
    with open(os.environ["MAYFLY_METRICS_FILE"], "a") as metrics:
        print(json.dumps({"step": step, "loss": 1 / step}), file=metrics)
    print("step", step)
    if step == 2 and not first and model != "done":
        time.sleep(600 if model == "lost" else 8)
        sys.exit(3)
(output / "deep").mkdir()
(output / "deep/final").write_text("weights")
(output / "best").symlink_to("deep/final")
"""


def test_make(user, runpod, s3, volume, tmp_path):
    release = Release(tmp_path / "release")
    release.run_in_pods_of(runpod)
    user.launcher = release.launcher
    user.write("train.py", TRAIN)
    user.write("data/rows", "rows")
    user.write("launcher.toml", 'command = "python train.py"\ninputs.data = ["data"]')

    shared = ("--models", "done", "failed", "--pods", "1", "--group", "pair")
    user.run("spawn", *shared, "--wait", code=1)
    user.run("spawn", "--models", "trainer", "--wait", code=1)
    (lost,) = user.json("spawn", "--models", "lost")

    def is_synced():
        records = s3.contents(volume, f"runs/{lost['run_id']}/")
        text = {Path(key).name: data for key, data in records.items()}
        return b"checkpoint-2" in text.get("checkpoints.json", b"") and "outputs.json" in text

    until(is_synced)
    runpod.pods[lost["pod_id"]].end("TERMINATED", "the host")

    with tarfile.open(Path(__file__).with_name("store.tar.gz"), "w:gz") as archive:
        for key, data in s3.contents(volume).items():
            if not key.startswith(".mayfly/agents/"):  # large, and each launch puts its own there
                member = tarfile.TarInfo(key)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
