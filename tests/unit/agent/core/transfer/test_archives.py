import gzip
import os
import tarfile

import pytest

from agent.core.errors import TransferError
from agent.core.transfer.archives import unpack
from agent.core.transfer.progress import Progress
from tests.support.archives import tar_of, zip_of
from tests.support.trees import noise
from tests.support.user import files_of


def unpacked(tmp_path, archive):
    (tmp_path / "archive").write_bytes(archive)
    unpack(tmp_path / "archive", tmp_path / "deep/out", Progress())
    return tmp_path / "deep/out"


def test_an_archive_keeps_inner_links_and_modes_but_not_setuid(tmp_path):
    members = [("bin/a", b"a"), ("b", "bin/a", tarfile.SYMTYPE), ("c", "bin/a", tarfile.LNKTYPE)]
    out = unpacked(tmp_path, tar_of(*members, ("device", "", tarfile.CHRTYPE)))
    assert files_of(out) == dict.fromkeys(("bin/a", "b", "c"), b"a")
    assert (out / "bin/a").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    "make",
    [
        lambda outside: zip_of(("../escaped", b"x")),
        lambda outside: zip_of(("..\\escaped", b"x")),
        lambda outside: tar_of((f"{outside}/escaped", b"x")),
        lambda outside: tar_of(("a/../../escaped", b"x")),
        lambda outside: tar_of(("up", "..", tarfile.SYMTYPE), ("up/escaped", b"x")),
        lambda outside: tar_of(("up", "..", tarfile.SYMTYPE), ("up/escaped", "x", tarfile.SYMTYPE)),
        lambda outside: tar_of(("a", "b/..", tarfile.SYMTYPE), ("b", ".", tarfile.SYMTYPE)),
        lambda outside: tar_of(("hard", f"{outside}/../archive", tarfile.LNKTYPE)),
        lambda outside: tar_of(("cut", noise(100_000)))[:50_000],
        lambda outside: tar_of(("a", noise(9000)))[:-8] + bytes(8),
        lambda outside: gzip.decompress(tar_of(("a", b"1"), ("b", b"2")))[:1100],
    ],
)
def test_an_archive_that_leads_outside_or_is_damaged_is_refused(tmp_path, make):
    with pytest.raises(TransferError, match=r"^archive is"):
        unpacked(tmp_path, make(tmp_path / "deep"))
    assert os.listdir(tmp_path / "deep") == ["out"]
