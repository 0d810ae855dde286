"""When the requirements may be installed, while the project is being filled."""

import pytest

from agent.core.clock import SYSTEM_CLOCK
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Limits, Spec
from agent.core.store.base import put_bytes
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry, pin
from agent.core.transfer.progress import Progress
from agent.inputs.gather import gather
from tests.support.memory_store import MemoryStore


@pytest.mark.parametrize(
    ("requirements", "given", "on_disk_at_install"),
    [
        ("", "rows.csv", None),
        ("requirements.txt", "rows.csv", {"requirements.txt": "code", "train.py": "code"}),
        ("requirements.txt", "train.py", {"requirements.txt": "code"}),
        ("requirements.txt", "own.whl", None),
    ],
)
def test_the_install_begins_between_code_and_inputs(
    tmp_path, requirements, given, on_disk_at_install
):
    store, seen = MemoryStore(), []

    def manifest(data, *paths):
        put_bytes(store, key := hash_bytes(data), data)
        return pin(store, [Entry(path, size=len(data), hash=key, key=key) for path in paths])

    def on_disk():
        return {file.name: file.read_text() for file in project.iterdir()}

    (project := tmp_path / "project").mkdir()
    spec = Spec(
        run_id="run",
        model="A",
        created_at=SYSTEM_CLOCK.now(),
        command="train",
        requirements=requirements,
        manifests=[manifest(b"code", "requirements.txt", "train.py"), manifest(b"input", given)],
        limits=Limits(stop_grace_s=1),
    )
    gather(store, spec, (), PodEnv({}), project, lambda: seen.append(on_disk()), Progress())
    assert seen == ([on_disk_at_install] if on_disk_at_install else [])
    assert on_disk() == {"requirements.txt": "code", "train.py": "code", given: "input"}
