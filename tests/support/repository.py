"""A git repository in the user's project."""

import shutil
import subprocess

import pytest


class Repository:
    def __init__(self, user):
        if not shutil.which("git"):
            pytest.skip("needs git")
        self._user = user
        self("init")

    def __call__(self, *arguments, folder=""):
        who = ["-c", "user.name=me", "-c", "user.email=me@example.com"]
        return subprocess.check_output(
            ["git", *who, *arguments],
            cwd=self._user.project / folder,
            env=self._user.env,
            stderr=subprocess.PIPE,
            text=True,
        )

    def commit(self, *paths, folder=""):
        self("add", "--force", *paths, folder=folder)
        self("commit", "--allow-empty", "-m", "work", folder=folder)
