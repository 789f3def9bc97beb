import pytest

from cardrun.source.files import Listing, all_files
from cardrun.source.subset import files_reached_from, subset_of
from cardrun.source.tree import describe_tree

FILES = dict.fromkeys(["k/a.c", "k2/b.c", "lib/c.c", "lib/d.c", "real/e.c", "real/f.c"], "")


def tree_of(project):
    return describe_tree(project.root, Listing(all_files(project.root), {}), None, None)


@pytest.mark.parametrize(
    ("links", "reached"),
    [
        ({}, set()),
        ({"k/l": "../lib/c.c"}, {"k/l", "lib/c.c"}),
        ({"k/l": "../lib", "lib/m": "../k2"}, {"k/l", "lib/m", "lib/c.c", "lib/d.c", "k2/b.c"}),
        ({"k/l": "../alias/e.c", "alias": "real"}, {"k/l", "alias", "real/e.c"}),
        ({"k/l": "m", "k/m": "l"}, {"k/l", "k/m"}),
        ({"k/l": "../../outside", "k/m": "/lib"}, {"k/l", "k/m"}),
    ],
)
def test_a_folder_reaches_what_its_links_lead_to(project, links, reached):
    project.write(FILES)
    for link, target in links.items():
        (project.root / link).symlink_to(target)

    assert files_reached_from(tree_of(project), ["k"]) == {"k/a.c"} | reached


@pytest.mark.parametrize(("edited", "is_same"), [("k/a.c", False), ("k2/b.c", True)])
def test_the_id_of_a_subset_depends_on_its_files_alone(project, edited, is_same):
    before = subset_of(tree_of(project.write(FILES)), ["k/a.c"])
    after = subset_of(tree_of(project.write({edited: "new"})), ["k/a.c"])

    assert (before.manifest.content_id == after.manifest.content_id) == is_same
