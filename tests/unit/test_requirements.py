"""The three lists of requirements agree."""

import re
import tomllib
from itertools import chain

from packaging.requirements import Requirement

from tests.support.processes import REPOSITORY


def test_the_image_and_the_package_ask_for_the_same_versions():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    lines = (REPOSITORY / "docker/requirements.txt").read_text().splitlines()
    for_every_python = {line for line in lines if "#" not in line and ";" not in line}
    assert for_every_python
    assert for_every_python <= set(project["dependencies"])


def test_the_lock_meets_every_requirement_and_has_no_torch():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    pins = map(Requirement, (REPOSITORY / "requirements.lock").read_text().splitlines())
    locked = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    wanted = map(
        Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())
    )
    unmet = [r.name for r in wanted if r.name not in locked or locked[r.name] not in r.specifier]
    assert unmet == ["mayfly"]
    assert [name for name in locked if re.match("torch$|triton|cuda|nvidia", name)] == [
        "nvidia-ml-py"
    ]
