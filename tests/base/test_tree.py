import os

from cardrun.base.tree import changed_names, walk
from cardrun.base.watcher import watching
from throwaway import eventually


def names(folder, **options):
    return sorted(name for name, _ in walk(folder, **options))


def test_links_are_followed_only_if_asked_and_never_in_a_circle(project):
    project.write({"top/a/file": "", "outside/other": ""})
    top = project.root / "top"
    (top / "out").symlink_to(project.root / "outside")
    (top / "a/back").symlink_to(top)
    (top / "dangling").symlink_to("nothing")

    assert names(top) == ["a/", "a/back", "a/file", "dangling", "out"]
    assert names(top, follow_links=True) == ["a/", "a/file", "out/", "out/other"]


def test_names_and_folders_can_be_skipped(project):
    project.write({"a/cache/file": "", "b/file": ""})

    found = names(
        project.root, skip_names={"cache"}, skip_folder=lambda path: os.path.basename(path) == "b"
    )

    assert found == ["a/", "b/"]


def test_a_folder_has_changed_only_if_it_came_or_went():
    before = {"stays/": 1, "stays/edited": 1, "stays/same": 1, "gone/": 1}
    after = {"stays/": 2, "stays/edited": 2, "stays/same": 1, "new/": 2}

    assert changed_names(before, after) == {"stays/edited", "gone/", "new/"}


def test_only_folders_that_have_changed_are_listed_again(project):
    project.write({"same/inner/old": "", "same/file": "", "other/gone": ""})
    earlier = {name: status.st_ctime_ns for name, status in walk(project.root)}
    eventually(
        lambda: (
            (project.root / "clock").touch() or time_of("clock", project) > max(earlier.values())
        )
    )
    project.write({"same/inner/new/file": ""})
    (project.root / "other/gone").unlink()

    with watching(project.root, lambda canary: canary.read_bytes()) as seen:
        found = names(project.root, earlier=earlier)

    assert found == names(project.root)
    assert seen.listed == {".", "other", "same/inner", "same/inner/new"}


def time_of(name, project):
    return (project.root / name).stat().st_ctime_ns
