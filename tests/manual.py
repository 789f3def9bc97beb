"""Following the manual's pages as they stand."""

import os
import re
import sys

from throwaway import ROOT


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text())


def shell(project, script, code=0):
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    project.prefix = ["env", f"PATH={path}", "sh", "-exc", script]
    try:
        return project.run("python", code=code).text
    finally:
        project.prefix = []


def follow_tutorial(project):
    """A block whose first line names a file is that file. A console block fails as it shows."""
    for kind, text in blocks("docs/tutorial.md"):
        lines = text.splitlines()
        if kind == "sh":
            shell(project, text)
        elif kind == "console":
            commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
            printed = shell(project, "\n".join(commands), code=1)
            assert set(lines[len(commands) :]) <= set(printed.splitlines())
        elif lines[0].startswith("# "):
            project.write({lines[0].removeprefix("# "): text})
