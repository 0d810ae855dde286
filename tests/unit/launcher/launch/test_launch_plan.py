"""What a launch decides before it changes anything: its checks, its offers and its cost."""

import copy
import os

import pytest

from launcher.base.errors import ConfigError, NoCapacityError
from launcher.launch.costs import estimate
from launcher.launch.payload import Payload


def elf(machine):
    return b"\x7fELF\x02\x01\x01" + bytes(11) + machine.to_bytes(2, "little") + bytes(44)


def assert_refused(world, said, *models, **flags):
    with pytest.raises(ConfigError) as refusal:
        world.plan(*models, **flags)
    assert said in str(refusal.value)
    assert (world.cloud.made, world.store.contents()) == ([], {})


@pytest.mark.parametrize(
    ("path", "content", "command", "said"),
    [
        ("bin/train", b"\xcf\xfa\xed\xfe", "train", "built for macOS"),
        ("bin/train", b"MZ\x90", "train", "built for Windows"),
        ("bin/train", elf(183), "train", "built for ARM64"),
        ("bin/train", b"#!/bin/sh\r\n", "train", "CRLF"),
        ("run.sh", b"echo\r\n", "bash -x run.sh", "CRLF"),
        ("train.py", b"#!/usr/bin/env python\r\n", "true && ./train.py", "CRLF"),
    ],
)
def test_a_program_that_cannot_run_is_refused(world, path, content, command, said):
    world.write("bin/fine", elf(62), mode=0o755)
    world.write(path, content, mode=0o755)
    world.configure('inputs.binaries = ["bin"]')
    assert_refused(world, said, command=command)


def test_crlf_is_no_obstacle_to_python(world):
    world.write("train.py", b"#!/usr/bin/env python\r\nprint(1)\r\n")
    assert world.plan(command="python train.py").requests["A"]
    assert world.reporter.warned == []


def test_inputs_larger_than_the_disk_are_refused(world):
    os.truncate(world.write("test_data/huge", ""), 3 * 10**9)
    world.configure('inputs.data = ["test_data"]')
    assert_refused(world, "take 3.0 GB", disk=2)


@pytest.mark.parametrize(
    ("config", "models", "command", "said"),
    [
        ("", "A A", "train", "named 2 times"),
        ('models.B.secrets = ["ABSENT"]', "A B", "train", "ABSENT"),
        ('models.B.inputs.binaries = ["train_*"]', "A B", "train", "No binary matches train_*"),
        ('inputs.data = ["../outside"]', "A", "train", "not a path inside the project"),
        ('setup = "mkdir {outptu}"', "A", "train", "Did you mean output?"),
        ('resume_args = "--from {last_sav}"', "A", "train", "Did you mean last_save?"),
        ('resume_args = "--resume"', "A", "train {resume_arg}", "Did you mean resume_args?"),
        ('outputs.paths = ["../{modle}"]', "A", "train", "Did you mean model?"),
    ],
)
def test_bad_input_is_refused_before_anything_exists(world, config, models, command, said):
    world.write("../outside/file", "")
    world.configure(config)
    assert_refused(world, said, *models.split(), command=command)


def test_a_path_to_be_saved_may_name_the_model_and_a_parameter(world):
    world.configure('outputs.paths = ["../{model}-{lr}"]')
    assert len(world.plan(command="train {lr}", grid={"lr": [1, 2]}).pods) == 2


def test_a_manifest_that_cannot_be_written_is_refused(world):
    assert_refused(world, "cannot be written", manifest=world.root / "no/such/m.json")


def test_a_payload_completes_a_copy_of_the_run_and_changes_nothing(world, monkeypatch):
    (run,) = world.plan(min_cuda="12.1").runs
    monkeypatch.setattr("launcher.launch.payload.version_variables", lambda *_: {"VERSION": "1"})
    monkeypatch.setattr("launcher.launch.payload.InputSet.min_cuda", "13.0")
    payload, before = Payload(world.fleet.project, [run]), copy.deepcopy(run)
    payload.check(run)
    settings = payload.complete(run).settings
    assert (settings.pod.min_cuda, settings.env) == ("13.0", {"VERSION": "1"})
    assert run == before


def test_no_later_offer_may_cost_more_than_the_dearest_that_was_shown(world):
    launch = world.plan()
    world.cloud.on_offer = [world.cloud.offer("H100", 0.56)]
    launch.go(await_start=True)
    assert (launch.statuses()[0].reason, world.cloud.made) == ("no_capacity", [])


def test_each_run_takes_a_machine_of_its_own(world):
    world.vast.on_offer = [world.vast.offer("A40", 0.4, machine=name) for name in "ab"]
    runs = world.spawn_all("A", "B", "C", provider="vast")
    assert sorted(run.machine or run.reason for run in runs) == ["a", "b", "no_capacity"]


def test_a_machine_that_failed_is_avoided_for_an_hour(world):
    world.vast.on_offer = [world.vast.offer("A40", 0.4, machine=name) for name in "ab"]
    world.vast.on_create = lambda pod: pod.stop() if pod.request.offer.id == "a" else pod.start()

    def candidates():
        return [request.offer.machine for request in world.plan(provider="vast").requests["A"]]

    run = world.spawn(provider="vast")
    assert (run.machine, candidates()) == ("b", ["b"])
    world.agent(run).finish()
    world.clock.sleep(3600)
    assert candidates() == ["a", "b"]


def test_where_hosts_have_no_names_the_gpu_that_failed_goes_last(world):
    world.cloud.on_create = lambda pod: pod.stop() if pod.request.gpu == "A40" else pod.start()
    assert (world.spawn().gpu, len(world.cloud.made)) == ("A6000", 2)


def test_an_offer_that_was_sold_out_may_come_back(world):
    world.vast.on_offer = [world.vast.offer("A40", 0.4, machine="a")]
    world.vast.fail("create", NoCapacityError("Taken."), times=1)
    assert world.spawn(provider="vast", wait_for_capacity="1m").status == "running"


def test_the_expected_cost_is_that_of_the_median_success(world):
    def guess():
        launch = world.plan(max_runtime="2h")
        return estimate(launch.pods[0], launch.requests["A"], launch.past_runs)

    assert guess().expected is None
    for seconds in (9, 90, 900):
        agent = world.agent(world.spawn())
        world.clock.sleep(seconds)
        agent.finish()
    assert guess().expected == pytest.approx(0.01)
    assert guess().basis == "1m30s, going by 3 earlier runs"
