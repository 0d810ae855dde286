"""Which saves of a cluster's nodes make one whole checkpoint."""

import pytest

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK
from agent.core.results.inventory import NOTES, Generation
from agent.core.results.joining import join
from agent.core.results.places import inner
from agent.core.transfer.manifest import Entry


def saved(node, *files, run="RUN"):
    """Each file is PATH@SECOND."""
    units = {}
    for path, second in (file.split("@") for file in files):
        writer = layout.node(run, node)
        entry = Entry(f"checkpoints/{path}", mtime_ns=int(second) * 10**9, writer=writer)
        unit = f"checkpoints/{NOTES}" if path == "latest" else entry.path.rpartition("/")[0]
        units.setdefault(unit, []).append(entry)
    return Generation(committed_at=SYSTEM_CLOCK.now(), units=units)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        pytest.param([saved(0, "last.pt@9")], [], "last.pt@9", id="only rank 0 saves"),
        pytest.param(
            [saved(0, "step-1/a@1", "step-2/a@2", "latest@2"), saved(0, "step-1/a@1", "latest@1")],
            [saved(1, "step-1/b@1")],
            "latest@1 step-1/a@1 step-1/b@1",
            id="a node lacks the newest step",
        ),
        pytest.param(
            [saved(0, "a@20"), saved(0, "a@10")], [saved(1, "b@11")], "a@10 b@11", id="in place"
        ),
        pytest.param(
            [saved(0, "a@40"), saved(0, "a@30")],
            [saved(1, "b@20"), saved(1, "b@10")],
            "",
            id="in place, and no two parts of one save",
        ),
        pytest.param(
            [saved(0, "step-1/.metadata@1", "step-1/__0_0.distcp@1")],
            [],
            "",
            id="a shard is missing",
        ),
        pytest.param(
            [saved(0, "step-1/zero_pp_rank_0_mp_rank_00_optim_states.pt@1")],
            [],
            "",
            id="of DeepSpeed too",
        ),
        pytest.param(
            [saved(0, "rank0/step-1/w@1", "rank0/step-2/w@2")],
            [saved(1, "rank1/step-1/w@1")],
            "rank0/step-1/w@1 rank1/step-1/w@1",
            id="a folder for each rank",
        ),
        pytest.param(
            [saved(0, "step-1/random_states_0.pkl@1")],
            [],
            "step-1/random_states_0.pkl@1",
            id="Accelerate on rank 0",
        ),
        pytest.param(
            [saved(0, "rank0/step-9/rng_state_0.pth@9", "best/step-5/w@5")],
            [saved(1, "rank1/step-9/rng_state_1.pth@9")],
            "best/step-5/w@5 rank0/step-9/rng_state_0.pth@9 rank1/step-9/rng_state_1.pth@9",
            id="beside a folder of rank 0's own",
        ),
        pytest.param(
            [saved(0, "a@20"), saved(1, "b@1", run="EARLIER")],
            [saved(1, "b@1", run="EARLIER")],
            "b@1",
            id="a part from before the resume is no part of a new save",
        ),
    ],
)
def test_only_whole_saves_are_joined(first, second, expected):
    newest = join([first, second], "RUN", ranks=2)[:1]
    files = sorted(f"{inner(e.path)}@{e.mtime_ns // 10**9}" for g in newest for e in g.entries)
    assert files == expected.split()
