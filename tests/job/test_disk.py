import shutil
from types import SimpleNamespace

from cardrun.job.finish.disk import full_disk_error


def test_a_full_disk_is_found_under_any_of_a_jobs_folders(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    cache.mkdir()

    def disk_usage(path):
        return SimpleNamespace(total=1 << 40, free=0 if path == cache else 1 << 30)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)

    assert full_disk_error(tmp_path, tmp_path / "gone") is None
    assert f"the disk of {cache}" in str(full_disk_error(tmp_path, cache))
