"""How a test job finds the further wheels from the main wheel's URL."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable, UsageError
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import WheelSettings
from cardrun.source.files import Listing, all_files
from cardrun.source.tree import describe_tree
from cardrun.store.download import Downloader
from cardrun.store.remote import Access
from cardrun.wheels.further import build_settings, own_source, unseen_files_warning
from cardrun.wheels.handover import (
    BuildOutput,
    FurtherWheel,
    _beside,
    copy_to_job_folder,
    given_build,
    write_wheel_list,
)

KERNELS = WheelSettings(build_dir="k")
SETTINGS = build_settings(KERNELS, JobSettings())
MAIN = "pr/7/wheels/cpu/all/key/pkg-1-py3-none-any.whl"
FURTHER = "wheels/cpu/own/key/k-1+cu12-py3-none-any.whl"
DOWNLOADER = Downloader(Access(), Console())


def tree_of(project):
    return describe_tree(project.root, Listing(all_files(project.root), {}), None, None)


def find(project, url, name="k"):
    """The content of the further wheel that a job would install."""
    pipeline = SimpleNamespace(build=SimpleNamespace(settings=SETTINGS), wheels={name: KERNELS})
    (wheel,) = given_build(pipeline, str(url), None, tree_of(project), DOWNLOADER).further
    return DOWNLOADER.fetch(wheel.url, project.root / "download", "wheel").read_text()


@pytest.fixture
def built(project, new_project):
    """A pull request's main wheel and a branch's further wheel, in a store and a job's folder."""
    project.write({"k/a.c": "", "other.py": ""})
    store = new_project().write({MAIN: "main", FURTHER: "further"}).root
    job_folder = new_project().root

    source = own_source(tree_of(project), "k", KERNELS)
    further = [FurtherWheel("k", (store / FURTHER).as_uri(), SETTINGS, source)]
    folder = (store / MAIN).parent
    write_wheel_list(further, folder.as_uri(), folder / "wheels.json")
    output = BuildOutput((store / MAIN).as_uri(), None, further)
    copy_to_job_folder(output, job_folder, "all", DOWNLOADER)
    return SimpleNamespace(store=store, job_folder=job_folder)


def test_it_is_found_in_a_folder_store(project, built):
    assert find(project, (built.store / MAIN).as_uri()) == "further"


def test_it_is_found_in_the_build_jobs_folder_without_the_store(project, built):
    shutil.rmtree(built.store)

    assert find(project, built.job_folder) == "further"


def test_it_is_found_on_a_web_server(project, built):
    handler = partial(SimpleHTTPRequestHandler, directory=built.store)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert find(project, f"http://127.0.0.1:{server.server_port}/{MAIN}") == "further"
        finally:
            server.shutdown()


def test_an_s3_url_keeps_its_characters():
    assert _beside(f"s3://b/ci/{MAIN}", "../" * 6 + FURTHER) == f"s3://b/ci/{FURTHER}"


def test_one_from_other_source_is_refused(project, built):
    with pytest.raises(Unavailable, match="other source"):
        find(project.write({"k/a.c": "new"}), built.store / MAIN)


def test_one_that_was_replaced_in_the_jobs_folder_is_refused(project, built):
    (wheel,) = built.job_folder.rglob("k-*.whl")
    wheel.write_text("older")

    with pytest.raises(Unavailable, match="checksum"):
        find(project, built.job_folder)


def test_a_build_that_lacks_it_is_refused(project, built):
    with pytest.raises(Unavailable, match=r"without wheels\.new"):
        find(project, built.job_folder, name="new")


def test_a_main_wheel_alone_is_refused(project, built, tmp_path):
    with pytest.raises(Unavailable, match="further wheels cannot be found"):
        find(project, shutil.copy(built.store / MAIN, tmp_path))


def test_an_input_that_the_source_lacks_is_refused(project):
    tree = tree_of(project.write({"k/a.c": ""}))

    with pytest.raises(UsageError, match=r"wheels\.k\.inputs names csrc"):
        own_source(tree, "k", WheelSettings(build_dir="k", inputs=("csrc",)))


@pytest.mark.parametrize(("inputs", "is_warned"), [((), True), (("csrc",), False)])
def test_a_build_file_that_mentions_unseen_files_gets_a_warning(project, inputs, is_warned):
    tree = tree_of(project.write({"k/setup.py": "glob('../csrc/*.c')", "csrc/a.c": ""}))
    own = own_source(tree, "k", WheelSettings(build_dir="k", inputs=inputs))

    texts = [project.read("k/setup.py")]

    assert bool(unseen_files_warning("k", "k", texts, own, tree)) == is_warned
