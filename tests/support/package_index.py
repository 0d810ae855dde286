"""A package index with small wheels, and a bare Python to install them into."""

import base64
import hashlib
import io
import re
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.support.processes import LoopbackServer


def wheel(name, version, needs=()):
    """Its file's name and bytes. Its module has VERSION."""
    about = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{about}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {need}" for need in needs), ""]),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


class PackageIndex:
    def __init__(self, login=""):
        self.files, self.asked, self._login = {}, [], login
        self.before_answering = lambda path: None
        self._server = LoopbackServer(self._handle)
        self.url = f"{self._server.url}/simple".replace("//", f"//{login}@" if login else "//")

    def add(self, name, version, needs=()):
        self.files.update([wheel(name, version, needs)])
        return self

    def downloads(self):
        return sorted({path[1:].rsplit("-", 3)[0] for path in self.asked if path.endswith(".whl")})

    def close(self):
        self._server.close()

    def _handle(self, request):
        expected = f"Basic {base64.b64encode(self._login.encode()).decode()}"
        if self._login and request.headers.get("Authorization") != expected:
            return request.answer(401, b"")
        self.asked.append(request.path)
        self.before_answering(request.path)
        if data := self.files.get(request.path[1:].replace("%2B", "+")):
            return request.answer(200, data)
        package = re.sub(r"/simple/|/", "", request.path).replace("-", "_")
        links = [
            f'<a href="/{name}#sha256={hashlib.sha256(data).hexdigest()}">{name}</a>'
            for name, data in self.files.items()
            if name.startswith(f"{package}-")
        ]
        page = "".join(links).encode()
        return request.answer(200 if links else 404, page, {"Content-Type": "text/html"})


class BarePython:
    """It stands for an image's."""

    def __init__(self, home):
        venv.create(home, symlinks=True)
        self.home, self.bin = home, home / "bin"
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": home}))

    def holds(self, name, version, needs=()):
        zipfile.ZipFile(io.BytesIO(wheel(name, version, needs)[1])).extractall(self.packages)

    def installed(self):
        return sorted(folder.stem for folder in self.packages.glob("*.dist-info"))
