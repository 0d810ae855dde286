"""Keeping the file of keys out of git."""

import pytest

from launcher.base.errors import ConfigError
from launcher.project import git


@pytest.mark.parametrize(
    ("before", "added"),
    [
        (b"a\r\nb", b"\r\n.env.runpod\r\n"),
        (b"caf\xe9", b"\n.env.runpod\n"),
        (b".env\n# .env.runpod\n", b".env.runpod\n"),
        (b".env*\n!.env.runpod\n", b".env.runpod\n"),
        (b"\xef\xbb\xbf.env*\r\n", b""),
        (b"/.env.runpod", b""),
    ],
)
def test_gitignore_gains_one_line_at_most(world, before, added):
    file = world.write(".gitignore", before)
    for _ in range(2):
        git.ignore(world.root / ".env.runpod")
    assert file.read_bytes() == before + added


def test_a_gitignore_that_git_cannot_read_is_refused(world):
    world.write(".gitignore", "a\n".encode("utf-16"))
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        git.ignore(world.root / ".env.runpod")
