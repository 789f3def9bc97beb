import gzip
import io
import os
import tarfile
import zipfile

import pytest

from cardrun.base.errors import Unavailable
from cardrun.config.schema import Limits
from cardrun.store.pack import pack
from cardrun.store.unpack import unpack


def tar(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content, *kind in members:
            info = tarfile.TarInfo(name)
            if kind:
                info.type, info.linkname = kind[0], content
            else:
                info.size = len(content)
            archive.addfile(info, None if kind else io.BytesIO(content))
    return buffer.getvalue()


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


def unpacked(tmp_path, content, **limits):
    (tmp_path / "archive").write_bytes(content)
    (to := tmp_path / "deep/to").mkdir(parents=True)
    unpack(tmp_path / "archive", to, Limits(**limits))
    return to


def test_modes_and_links_survive(project, tmp_path):
    project.write({"run.sh": "echo"})
    (project.root / "run.sh").chmod(0o755)
    (project.root / "models").symlink_to("/data/models")
    pack(
        tmp_path / "a.tgz",
        {"d/" * 80 + "run.sh": project.root / "run.sh", "m": project.root / "models"},
    )
    to = unpacked(tmp_path, (tmp_path / "a.tgz").read_bytes())
    assert (to / ("d/" * 80 + "run.sh")).stat().st_mode & 0o777 == 0o755
    assert os.readlink(to / "m") == "/data/models"


@pytest.mark.parametrize(
    "make",
    [
        lambda outside: tar(("../escaped", b"x")),
        lambda outside: tar((f"{outside}/escaped", b"x")),
        lambda outside: tar(("link", str(outside), tarfile.SYMTYPE), ("link/escaped", b"x")),
        lambda outside: tar(("a", "..", tarfile.SYMTYPE), ("a/escaped", "x", tarfile.SYMTYPE)),
        lambda outside: tar(("escaped", "../../archive", tarfile.LNKTYPE)),
        lambda outside: zipped("../escaped"),
        lambda outside: zipped("..\\escaped"),
    ],
)
def test_no_member_lands_outside(tmp_path, make):
    with pytest.raises(Unavailable, match="its member"):
        unpacked(tmp_path, make(tmp_path))
    assert not any(os.path.lexists(each / "escaped") for each in (tmp_path, tmp_path / "deep"))


TWO = tar(("a", b"a" * 512), ("b", b"b" * 512))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(TWO)[:-4], "cut short"),
        (gzip.compress(TWO)[:-8] + bytes(8), "damaged"),
        (TWO[:1024], "cut short"),
        (TWO[:1100], "cut short"),
        (TWO[:1800], "cut short"),
        (zipped("a")[:-10], "cut short"),
        (b"<!doctype html><form>", "login"),
        (b"", "empty"),
    ],
    ids=range(8),
)
def test_damage_is_never_taken_for_the_end(tmp_path, content, cause):
    with pytest.raises(Unavailable, match=cause):
        unpacked(tmp_path, content)


@pytest.mark.parametrize("limit", ["members", "unpacked_mib"])
def test_limits_refuse_before_the_member_is_written(tmp_path, limit):
    with pytest.raises(Unavailable, match=f"limits.{limit.replace('_', '-')}"):
        unpacked(tmp_path, gzip.compress(tar(("a", b"a"), ("big", bytes(2 << 20)))), **{limit: 1})
    assert not (tmp_path / "deep/to/big").exists()
