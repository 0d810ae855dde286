"""Tar and zip archives, made in memory."""

import io
import tarfile
import zipfile


def tar_of(*members):
    """Each member is (name, bytes), or (name, link target, tar type)."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content, *kind in members:
            info = tarfile.TarInfo(name)
            if kind:
                info.type, info.linkname, content = kind[0], content, b""
            info.size, info.mode = len(content), 0o4755
            tar.addfile(info, io.BytesIO(content))
    return archive.getvalue()


def zip_of(*members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in members:
            zipped.writestr(name, content)
    return archive.getvalue()
