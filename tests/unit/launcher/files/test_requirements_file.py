"""What is refused of `requirements` before a pod is rented."""

import pytest

from agent.requirements import own_package
from launcher.base.errors import ConfigError
from launcher.files.requirements_file import PROJECT_FILES, check_requirements


def check(root, name, text):
    (root / "requirements.txt").touch()
    (root / name).write_text(text)
    check_requirements(root, "requirements.txt", lambda path: True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.toml", 'required-version = "0.5.1"'),
        ("uv.toml", 'required-version = "<0.6"  # the team\'s'),
        ("pyproject.toml", '[tool.uv]\nrequired-version = " 0.5.1"'),
        ("pyproject.toml", '[tool]\nuv.required-version = "<0.6"'),
    ],
)
def test_a_wish_for_another_uv_is_refused(tmp_path, name, text):
    with pytest.raises(ConfigError, match="asks for uv"):
        check(tmp_path, name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.toml", 'required-version = ">=0.5"'),
        ("uv.toml", 'required-version = "latest"'),
        ("uv.toml", "required-version = 1"),
        ("uv.toml", "[broken"),
        ("pyproject.toml", '[tool.black]  # not [tool.uv]\nrequired-version = "24"'),
    ],
)
def test_anything_else_is_left_to_uv(tmp_path, name, text):
    check(tmp_path, name, text)


def test_the_launcher_and_the_installer_agree_on_what_is_a_project():
    assert PROJECT_FILES == own_package.PROJECT_FILES
