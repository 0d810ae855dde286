import pytest

from launcher.files.git_version import version_variables
from launcher.files.snapshot import snapshot
from launcher.project.project import Project
from tests.support.repository import Repository


@pytest.fixture
def git(user):
    return Repository(user)


@pytest.mark.parametrize(
    ("file", "text", "variable"),
    [
        ("setup.py", "setup(\n use_scm_version=True,\n name='a-b')", "_FOR_A_B"),
        ("setup.py", "setup(name=NAME, use_scm_version=True, x=[Extension(name='c')])", ""),
        ("setup.py", "setup(name='a', version=setuptools_scm.get_version())", ""),
        ("lib/setup.cfg", "[metadata]\nname = a\n[options]\nx = setuptools_scm", "_FOR_A"),
        ("pyproject.toml", "requires = ['hatch-vcs']\n[project]\nname = 'a'", ""),
    ],
)
def test_the_version_is_for_that_package_alone_where_the_tool_can_tell(
    user, git, as_user, file, text, variable
):
    as_user()
    user.write(file, text)
    git.commit(".")
    git("tag", "v2.0rc1")
    found = version_variables(user.project, snapshot(Project(), ()))
    assert found == {f"SETUPTOOLS_SCM_PRETEND_VERSION{variable}": "2.0rc1"}
