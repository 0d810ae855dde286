"""A bare Debian with no Python, no curl and no CA bundle: the hard case for build-push.

`.ci/run` runs this file to make it early, so it needs only the standard library.
"""

import subprocess
import tempfile
from pathlib import Path


def base_archive():
    archive = Path(tempfile.gettempdir(), "mayfly-tests-bookworm-slim.tar")
    if not archive.exists():
        query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirrors = subprocess.check_output(query, text=True).split()
        mirror = next(uri for uri in mirrors if uri.rstrip("/").endswith("/debian"))
        options = ["--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io"]
        # As in Debian's slim images. Every byte is imported, compressed and pushed.
        options += [f"--dpkgopt=path-exclude=/usr/share/{d}/*" for d in ("doc", "locale", "man")]
        options += ['--aptopt=Acquire::Languages "none"']
        options += ["--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr"]  # or Perl comes in for it
        with tempfile.TemporaryDirectory() as directory:
            packed = Path(directory, "base.tar")
            subprocess.check_output(["mmdebstrap", *options, "bookworm", packed, mirror])
            packed.rename(archive)
    return archive


if __name__ == "__main__":
    base_archive()
