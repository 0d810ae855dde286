"""What the next run finds in the project."""

import io
import shutil
import tarfile
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agent.core.clock import SYSTEM_CLOCK
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Archive, Limits, Spec
from agent.core.store.base import put_bytes
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry, pin
from agent.core.transfer.progress import Progress
from agent.inputs.lent_project import LentProject
from agent.inputs.setup_terms import seems_to_build, setup_terms
from tests.support.memory_store import MemoryStore
from tests.support.user import files_of

SPEC = Spec(
    run_id="run",
    model="A",
    created_at=SYSTEM_CLOCK.now(),
    command="train",
    setup="bash tools/install.sh",
    manifests=[],
    limits=Limits(stop_grace_s=1),
)


class Pod:
    def __init__(self, directory):
        self.project, self.store, self.setups = directory / "project", MemoryStore(), 0
        self.project.mkdir()
        self.of_setup, self.paths = {"built": b"made"}, []

    def write(self, files):
        for path, data in files.items():
            (self.project / path).parent.mkdir(parents=True, exist_ok=True)
            (self.project / path).write_bytes(data)

    def run(self, files, is_lasting=True, **spec):
        """Returns the files that the command finds."""
        entries = []
        for path, data in files.items():
            put_bytes(self.store, key := hash_bytes(data), data)
            entries.append(Entry(path, size=len(data), hash=key, key=key))
        spec, progress = replace(SPEC, manifests=[pin(self.store, entries)], **spec), Progress()
        lent = LentProject(self.project, spec, {})
        lent.take_over(self.store, PodEnv({}), progress)
        self.pulled = {entry.path for entry in progress.moved}
        if not lent.is_set_up:
            self.setups += 1
            self.write(self.of_setup)
            lent.note_setup(is_lasting)
        lent.note_paths(self.paths)
        return files_of(self.project)


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


def test_only_edits_are_pulled_and_what_the_job_did_is_undone(pod):
    code = {"a": b"1", "b": b"1", "same": b"1", "lost": b"1", "pkg/x": b"1", "turns/x": b"1"}
    pod.run(code)
    pod.write({"b": b"job's", "out/last.pt": b"stale", ".venv/pyvenv.cfg": b""})
    (pod.project / "lost").unlink()
    code = {"a": b"2", "b": b"1", "same": b"1", "lost": b"1", "turns": b"a file now"}
    assert pod.run(code) == code | {"built": b"made", ".venv/pyvenv.cfg": b""}
    assert (pod.pulled, pod.setups) == ({"a", "b", "lost", "turns"}, 1)
    assert not (pod.project / "pkg").exists()
    assert (pod.project.parent / "set-aside/out/last.pt").read_bytes() == b"stale"


@pytest.mark.parametrize(
    "path", ["requirements.txt", "requirements/gpu.txt", "lib/pyproject.toml", "tools/install.sh"]
)
def test_setup_repeats_on_a_clean_copy_when_what_it_reads_changes(pod, path):
    pod.run({path: b"1"})
    pod.of_setup = {"built-anew": b""}
    assert pod.run({path: b"2"}) == {path: b"2", "built-anew": b""}


def test_setup_repeats_if_it_changed_failed_or_its_work_was_spoilt(pod):
    pod.run({}, is_lasting=False)
    pod.run({})
    pod.run({}, setup="other")
    pod.write({"built": b"trained on"})
    assert (pod.run({}, setup="other"), pod.setups) == ({"built": b"made"}, 4)


def test_a_file_that_setup_patched_stays_patched(pod):
    pod.of_setup = {"config": b"patched"}
    pod.run({"config": b"1", "a": b"1"})
    assert (pod.run({"config": b"1", "a": b"2"})["config"], pod.setups) == (b"patched", 1)
    assert (pod.run({"config": b"2", "a": b"2"})["config"], pod.setups) == (b"patched", 2)


def test_an_archive_is_unpacked_again_only_if_it_changes(pod):
    def run(name):
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
            tar.addfile(tarfile.TarInfo(name))
        return set(pod.run({"d.tar": data.getvalue()}, archives=[Archive("d.tar", "d")]))

    run("one")
    assert (run("one"), pod.pulled) == ({"built", "d/one"}, set())
    assert (run("two"), pod.setups) == ({"built", "d/two"}, 1)
    shutil.rmtree(pod.project / "d")
    assert run("two") == {"built", "d/two"}


def test_leftovers_under_outputs_paths_go_too(pod):
    pod.paths = [pod.project.parent / "elsewhere"]
    pod.write({"../elsewhere/of-the-image": b""})
    pod.run({})
    pod.write({"../elsewhere/last.pt": b"stale"})
    pod.run({})
    assert files_of(pod.paths[0]) == {"of-the-image": b""}


@pytest.mark.parametrize(
    ("setup", "builds"),
    [
        ("pip install -q .", True),
        ("cargo build --release", True),
        ("pip install -e .", False),
        ("pip install -r ./requirements.txt", False),
        ("apt-get install -y build-essential cmake", False),
    ],
)
def test_a_setup_that_builds_the_code_is_recognised(setup, builds):
    assert seems_to_build(replace(SPEC, setup=setup)) == builds


@pytest.mark.parametrize("file", ["deps.txt", "my lists/deps.txt", "deps (gpu).txt"])
def test_an_edit_to_the_requirements_counts_whatever_their_name(file):
    spec = SimpleNamespace(requirements=file, setup=None, params={})
    before, after = (setup_terms(spec, {}, {file: Entry(file, hash=h)}) for h in "ab")
    assert before != after
