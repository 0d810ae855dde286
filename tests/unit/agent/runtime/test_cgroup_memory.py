from agent.runtime.cgroup import read_memory


def test_a_cgroup_v2_is_read_and_not_the_host(tmp_path):
    (tmp_path / "memory.events").write_text("oom 3\noom_kill 2\n")
    (tmp_path / "memory.max").write_text("1024\n")
    assert read_memory(tmp_path) == (2, 1024)
