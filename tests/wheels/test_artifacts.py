from cardrun.base.console import Console
from cardrun.store.download import Downloader
from cardrun.store.pack import pack
from cardrun.store.remote import Access
from cardrun.wheels.artifacts import unpack_artifacts


def test_artifacts_are_not_written_through_a_link_that_leaves_the_copy(project, tmp_path):
    project.write({"users/program": "the user's", "copy/README": ""})
    copy = project.root / "copy"
    (copy / "build").symlink_to(project.root / "users")
    pack(tmp_path / "artifacts.tar.gz", {"build/program": b"built"})
    downloader = Downloader(Access(), Console())

    unpack_artifacts(str(tmp_path / "artifacts.tar.gz"), copy, tmp_path / "scratch", downloader)

    assert project.read("users/program") == "the user's"
    assert project.read("copy/build/program") == "built"
