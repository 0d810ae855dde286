"""When a launch repeats that `doctor --live` saw a pod fail to delete itself."""

from launcher.launch.self_ending import note_failure, note_success
from launcher.providers.registry import CLOUDS


def warning(world, **flags):
    world.reporter.warned.clear()
    world.plan(**flags)
    return " ".join(text for text in world.reporter.warned if "cannot delete itself" in text)


def test_the_warning_follows_what_was_seen_of_each_key(world):
    def saw(account_key_works):
        note_failure(world.fleet.project, CLOUDS["runpod"], world.clock.now(), account_key_works)

    assert warning(world) == ""
    saw(account_key_works=None)
    assert "Set send_account_key = true" in warning(world)
    assert warning(world, send_account_key=True) == warning(world, provider="vast") == ""

    saw(account_key_works=False)
    saw(account_key_works=None)
    assert "check that the key may delete pods" in warning(world, send_account_key=True)
    saw(account_key_works=True)
    assert warning(world, send_account_key=True) == ""

    note_success(world.fleet.project, CLOUDS["runpod"])
    assert warning(world) == ""


def test_a_damaged_note_stops_no_launch(world, tmp_path):
    note_failure(world.fleet.project, CLOUDS["runpod"], world.clock.now(), None)
    (file,) = tmp_path.rglob("self-ending/*")
    file.write_text("{")
    assert warning(world) == ""
