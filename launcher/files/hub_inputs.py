"""Resolves an hf:// input to the files of one commit, each with its hash."""

import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError

from agent.core.errors import MayflyError, MissingObjectError
from agent.core.records.run import Download
from agent.core.store.web import Link, Web
from agent.core.transfer.scan import is_within
from launcher.base.errors import ConfigError
from launcher.project.project import Project

TOKEN = "HF_TOKEN"
_ADDRESS = re.compile(
    r"(?:(?P<kind>dataset|model)s/)?(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*?))?/*"
)
_ADVICE = f"Check its name. If it is private or gated, list {TOKEN} in `secrets`."


def list_hub_files(
    project: Project, address: str, secrets: Sequence[str]
) -> tuple[str, list[Download]]:
    """Returns the input's name, and its files by relative path. A single file's path is empty."""
    if not (parsed := _ADDRESS.fullmatch(address)):
        raise ConfigError(
            f"hf://{address} is not like hf://[datasets/]OWNER/NAME[@REVISION][/PATH]."
        )
    repository, kind, path = parsed["repository"], parsed["kind"], parsed["path"] or ""
    # Use the token only if the pod gets it too, so that what works here works there.
    token = project.variable(TOKEN) if TOKEN in secrets else ""
    api = HfApi(endpoint=project.variable("HF_ENDPOINT") or None, token=token or False)
    try:
        revision = unquote(parsed["revision"]) if parsed["revision"] else None
        look_up = api.dataset_info if kind == "dataset" else api.model_info
        info = look_up(repository, revision=revision, files_metadata=True, timeout=60)
    except HfHubHTTPError as error:
        status = error.response.status_code
        kind_of_error = ConfigError if status < 500 else MayflyError
        raise kind_of_error(f"The hub answered {status} for hf://{address}. {_ADVICE}") from None
    except Exception as error:  # its HTTP library has changed between releases
        raise MayflyError(f"hf://{address} cannot be looked up ({type(error).__name__}).") from None

    files = [
        Download(
            url=hf_hub_url(
                repository, file.rfilename, repo_type=kind, revision=info.sha, endpoint=api.endpoint
            ),
            path=file.rfilename[len(path) :].lstrip("/"),
            size=file.size,
            sha256=file.lfs.sha256 if file.lfs else "",
            git_sha1="" if file.lfs else file.blob_id or "",
            token_variable=TOKEN if token else "",
        )
        for file in info.siblings or []
        if not path or is_within(file.rfilename, path)
    ]
    if not files:
        raise ConfigError(f"hf://{address} has no files. Check the path after the repository.")
    web = Web({file.url: Link(file.url, token) for file in files})
    # Probe each file that has no hash, as on some mirrors. Probe at least one, because a gated
    # repository lists its files even to those who may not download them.
    to_ask = [file for file in files if not (file.sha256 or file.git_sha1)]
    to_ask = to_ask or [max(files, key=lambda file: file.size or 0)]
    try:
        with ThreadPoolExecutor(8) as pool:
            for file, found in zip(
                to_ask, pool.map(web.probe, (f.url for f in to_ask)), strict=True
            ):
                file.size, file.version = found.size, found.version
    except MissingObjectError as error:
        raise ConfigError(f"{error} {_ADVICE}") from None
    return posixpath.basename(path or repository), files
