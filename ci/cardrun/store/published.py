"""One backend's published wheels, and the page of links to them that `pip -f` reads.

Each wheel has a record, whose key alone says all. So a listing is enough to write the page.
"""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from cardrun.base.errors import Failed
from cardrun.base.hashing import sha256_of
from cardrun.model.keys import published_prefix
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.stores import Store


class Published(NamedTuple):
    file: str
    sha256: str
    source: str
    commit: str


@dataclass(frozen=True)
class WheelIndex:
    store: Store
    access: Access
    backend: str
    scratch: Path

    @property
    def _prefix(self) -> str:
        return published_prefix(self.backend)

    def wheels(self) -> dict[str, Published]:
        folder = f"{self._prefix}/records"
        records = [key.removeprefix(f"{folder}/").split("/") for key in self.store.keys(folder)]
        return {parts[0]: Published(*parts) for parts in sorted(records) if len(parts) == 4}

    def add(self, wheel: Published, file: Path) -> None:
        url = self.store.put(f"{self._prefix}/{wheel.file}", file, replace=False)
        # Another run may have come first.
        if sha256_of(fetch(url, self.scratch / "stored", self.access)) != wheel.sha256:
            raise name_is_taken(wheel.file)

        empty = self.scratch / "record"
        empty.touch()
        self.store.put(f"{self._prefix}/records/{'/'.join(wheel)}", empty)

    def write_page(self) -> str:
        """Return its URL. Whoever writes last also looks last, so no run's wheels are lost."""
        page = self.scratch / "index.html"
        wheels = self.wheels()
        while True:
            page.write_text(_page(self.backend, list(wheels.values())), encoding="utf-8")
            url = self.store.put(f"{self._prefix}/{page.name}", page)
            written, wheels = wheels, self.wheels()
            if wheels == written:
                return url


def name_is_taken(file: str) -> Failed:
    return Failed(
        f"Another {file} is already published, and is never replaced. Give each commit that is "
        "published a version of its own, as setuptools-scm does."
    )


def _page(backend: str, wheels: list[Published]) -> str:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Wheels for {backend}</title></head><body>",
        f"<h1>Wheels for {backend}</h1>",
    ]
    for wheel in wheels:
        link = html.escape(f"{quote(wheel.file)}#sha256={wheel.sha256}")
        commit = html.escape(wheel.commit[:12])
        lines.append(f'<a href="{link}">{html.escape(wheel.file)}</a> {commit}<br>')
    return "\n".join([*lines, "</body></html>\n"])
