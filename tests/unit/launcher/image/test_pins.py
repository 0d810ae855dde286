"""Pods install the versions of the agent's packages that the tests run with."""

import io
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from launcher.image import bootstrap
from launcher.image.wheels import pinned_wheels
from tests.support.processes import REPOSITORY

TESTED_PYTHON = "3.11"


def for_python(text, python):
    """Each requirement that applies, by its name."""
    pod = {"python_version": python, "python_full_version": f"{python}.1", "sys_platform": "linux"}
    listed = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    applying = [r for r in listed if not r.marker or r.marker.evaluate(pod | {"extra": ""})]
    by_name = {canonicalize_name(r.name): r.specifier for r in applying}
    assert len(by_name) == len(applying)
    return by_name


@pytest.fixture(scope="module")
def pins():
    """As a stock image gets them."""
    return zipfile.ZipFile(io.BytesIO(bootstrap._agent())).read("requirements.txt").decode()


@pytest.mark.parametrize("python", [f"3.{minor}" for minor in range(9, 16)])
def test_every_python_has_one_version_of_each_package_within_its_bounds(pins, python):
    pinned = {name: next(iter(pin)) for name, pin in for_python(pins, python).items()}
    assert {pin.operator for pin in pinned.values()} == {"=="}
    bounds = for_python((REPOSITORY / "docker/requirements.txt").read_text(), python)
    assert [name for name, bound in bounds.items() if pinned[name].version not in bound] == []

    files = [
        parse_wheel_filename(wheel.name) for wheel in pinned_wheels() if python in wheel.pythons
    ]
    assert sorted((name, str(version)) for name, version, *_ in files) == sorted(
        (name, pin.version) for name, pin in pinned.items()
    ), "renew docker/wheels.lock"


def test_the_pins_are_those_of_the_tests_and_leave_nothing_to_pip(pins):
    pinned = for_python(pins, TESTED_PYTHON)
    tested = for_python((REPOSITORY / "requirements.lock").read_text(), TESTED_PYTHON)
    assert pinned == {name: tested[name] for name in pinned}
    needs = (need for name in pinned for need in metadata.requires(name) or ())
    assert {name for need in needs for name in for_python(need, TESTED_PYTHON)} <= set(pinned)
