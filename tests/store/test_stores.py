import pytest

from cardrun.base.errors import Unavailable
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.stores import FolderStore


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


def test_a_replaced_file_is_read_with_its_new_content(store, tmp_path):
    file = tmp_path / "file"

    for text in ("first", "second"):
        file.write_text(text)
        url = store.put("a/b", file)
        assert fetch(url, tmp_path / "copy", Access()).read_text() == text

    assert store.keys("a") == ["a/b"]


def test_a_damaged_file_is_refused(store, tmp_path):
    file = tmp_path / "file"
    file.write_text("good")
    url = store.put("a/b", file)

    (store.folder / "a/b").write_text("gold")

    with pytest.raises(Unavailable, match="checksum"):
        fetch(url, tmp_path / "copy", Access())
