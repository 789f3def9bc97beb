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


def file(name, content=b"x"):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    return info, content


def link(name, target, kind=tarfile.SYMTYPE):
    info = tarfile.TarInfo(name)
    info.type = kind
    info.linkname = str(target)
    return info, b""


def tar_of(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, content in members:
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def zip_of(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


def unpack_bytes(tmp_path, content, **limits):
    archive = tmp_path / "archive"
    archive.write_bytes(content)
    folder = tmp_path / "deep/to"
    folder.mkdir(parents=True)

    unpack(archive, folder, Limits(**limits))
    return folder


def test_modes_links_and_long_names_survive(tmp_path):
    script = tmp_path / "run.sh"
    script.write_text("echo")
    script.chmod(0o755)
    models = tmp_path / "models"
    models.symlink_to("/data/models")
    long_name = "d/" * 80 + "run.sh"

    pack(tmp_path / "a.tgz", {long_name: script, "models": models})
    folder = unpack_bytes(tmp_path, (tmp_path / "a.tgz").read_bytes())

    assert (folder / long_name).stat().st_mode & 0o777 == 0o755
    assert os.readlink(folder / "models") == "/data/models"


@pytest.mark.parametrize(
    "make_archive",
    [
        lambda outside: tar_of(file("../escaped")),
        lambda outside: tar_of(file(f"{outside}/escaped")),
        lambda outside: tar_of(link("link", outside), file("link/escaped")),
        lambda outside: tar_of(link("a", ".."), link("a/escaped", "x")),
        lambda outside: tar_of(link("escaped", "../../archive", tarfile.LNKTYPE)),
        lambda outside: zip_of("../escaped"),
        lambda outside: zip_of("..\\escaped"),
    ],
)
def test_no_member_lands_outside(tmp_path, make_archive):
    with pytest.raises(Unavailable, match="its member"):
        unpack_bytes(tmp_path, make_archive(tmp_path))

    assert not os.path.lexists(tmp_path / "escaped")
    assert not os.path.lexists(tmp_path / "deep/escaped")


TWO_FILES = tar_of(file("a", b"a" * 512), file("b", b"b" * 512))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(gzip.compress(TWO_FILES)[:-4], "cut short", id="cut in gzip's trailer"),
        pytest.param(gzip.compress(TWO_FILES)[:-8] + bytes(8), "damaged", id="wrong checksum"),
        pytest.param(TWO_FILES[:1024], "cut short", id="cut between members"),
        pytest.param(TWO_FILES[:1100], "cut short", id="cut in a header"),
        pytest.param(TWO_FILES[:1800], "cut short", id="cut in a file"),
        pytest.param(zip_of("a")[:-10], "cut short", id="cut zip"),
        pytest.param(b"<!doctype html><form>", "login", id="web page"),
        pytest.param(b"", "empty", id="empty"),
    ],
)
def test_damage_is_never_taken_for_the_end(tmp_path, content, cause):
    with pytest.raises(Unavailable, match=cause):
        unpack_bytes(tmp_path, content)


@pytest.mark.parametrize(
    ("limits", "setting"),
    [({"members": 1}, "limits.members"), ({"unpacked_mib": 1}, "limits.unpacked-mib")],
)
def test_limits_refuse_before_the_member_is_written(tmp_path, limits, setting):
    archive = gzip.compress(tar_of(file("a"), file("big", bytes(2 << 20))))

    with pytest.raises(Unavailable, match=setting):
        unpack_bytes(tmp_path, archive, **limits)

    assert not (tmp_path / "deep/to/big").exists()


@pytest.mark.parametrize(
    "kind", [tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE]
)
def test_a_huge_header_is_refused_before_it_is_read(tmp_path, kind):
    header = tarfile.TarInfo("x")
    header.type = kind
    header.size = 1500 << 20

    with pytest.raises(Unavailable, match=r"unpacked-mib|headers exceed"):
        unpack_bytes(tmp_path, header.tobuf(tarfile.GNU_FORMAT) + b"a" * (20 << 20))


def test_headers_count_against_the_size_limit(tmp_path):
    members = [file(f"f{number}") for number in range(3)]
    for info, _ in members:
        info.pax_headers = {"comment": "a" * 400_000}

    with pytest.raises(Unavailable, match="unpacked-mib = 1"):
        unpack_bytes(tmp_path, tar_of(*members), unpacked_mib=1)


def test_an_endless_chain_of_headers_is_damage(tmp_path):
    header = tarfile.TarInfo("x")
    header.type = tarfile.GNUTYPE_LONGNAME

    with pytest.raises(Unavailable, match="damaged"):
        unpack_bytes(tmp_path, header.tobuf(tarfile.GNU_FORMAT) * 5000)
