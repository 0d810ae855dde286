"""Lets RunPod pull a private image."""

import hmac

from launcher.base.errors import ConfigError
from launcher.image.registry import Login, RemoteImage
from launcher.project.project import Project
from launcher.providers.runpod.api import RunPodApi


class RegistryCredential:
    """The credential in the user's RunPod account that one image needs, if any."""

    def __init__(self, api: RunPodApi, project: Project, image: str, named: str | None) -> None:
        self._api, self._reporter = api, project.reporter
        self.id: str | None = None
        self._to_create: Login | None = None
        login = None if named else RemoteImage(project, image).login_if_private()
        if not (named or login):
            return
        stored = api.list_all("/registries", "registries")
        wanted = self._name_of(login) if login else named
        self.id = next((r["id"] for r in stored if wanted in (r["id"], r["name"])), None)
        if self.id is None and login:
            self.id, self._to_create = f"(to be created: {wanted})", login
        elif self.id is None:
            known = ", ".join(r["name"] for r in stored) or "none"
            raise ConfigError(f"RunPod has no registry credential {named!r}. It has: {known}.")

    def create(self) -> None:
        if login := self._to_create:
            name = self._name_of(login)
            self._reporter.say(
                f"The image is private: storing your login to {login.host} at RunPod as {name}."
            )
            body = {"name": name, "username": login.username, "password": login.password}
            secrets = [login.password]
            reply = self._api.call("POST", "/registries", body, secrets=secrets, creates=True)
            self.id, self._to_create = reply["id"], None

    def _name_of(self, login: Login) -> str:
        """RunPod cannot show or change a password, so a new one must get a new name."""
        mark = hmac.new(
            self._api.key.encode(), f"{login.username}:{login.password}".encode(), "sha256"
        )
        return f"mayfly-{login.host}-{mark.hexdigest()[:8]}"
