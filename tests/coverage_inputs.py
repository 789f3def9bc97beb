"""What the tests of the report use to make its inputs."""

import shutil
from pathlib import Path

FOUR_LINES = "a = 1\nb = 2\nc = 3\nd = 4\n"
# pkg/m.py, under the path that a CI job measured it at.
MEASURED = "/ci/site-packages/pkg/m.py"


def packed(folder, form="gztar"):
    return Path(shutil.make_archive(folder, form, folder)).read_bytes()


def url_options(*urls):
    options = []
    for url in urls:
        options += ["--url", url]
    return options
