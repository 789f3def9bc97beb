from cardrun.source.link_targets import link_targets


def targets_of(project, links):
    files = {"common/a.py": "", "pkg/__init__.py": ""}
    project.write(files)
    for link, target in links.items():
        (project.root / link).symlink_to(target)
    return link_targets(project.root, [*files, *links], links)


def test_chains_of_links_and_links_to_folders_lead_to_the_real_file(project):
    links = {"pkg/sub": "../common", "common/b.py": "a.py", "pkg/c.py": "sub/b.py"}

    assert targets_of(project, links) == dict.fromkeys(
        ["common/b.py", "pkg/c.py", "pkg/sub/a.py", "pkg/sub/b.py"], "common/a.py"
    )


def test_links_that_dangle_loop_or_leave_the_project_lead_to_no_file(project):
    links = {"gone.py": "nothing.py", "loop": "loop", "pkg/top": "..", "out": ".."}

    assert targets_of(project, links) == {}
