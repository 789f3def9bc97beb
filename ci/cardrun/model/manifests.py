"""The records by which an archive, a build and a bundle say what source they came from."""

from dataclasses import dataclass, field
from typing import ClassVar

from cardrun.base.text import plural

ARCHIVE_FILE = "source.tar.gz"
ARCHIVE_MANIFEST = "cardrun-manifest.json"
ARCHIVE_HISTORY = "cardrun-history.pack"
ARCHIVE_SOURCE = "source"

BUNDLE_FILE = "bundle.tar.gz"
BUNDLE_MANIFEST = "cardrun-bundle.json"
BUNDLE_RESULT = "result.json"
BUNDLE_JUNIT = "junit.xml"
BUNDLE_TUNING = "tuning.json"
BUNDLE_DATA = ".coverage.cardrun"

# Each of coverage.py's formats, with its file or folder in the report.
FORMATS = {"xml": "coverage.xml", "json": "coverage.json", "lcov": "lcov.info", "html": "html"}


@dataclass(frozen=True)
class Changes:
    """The lines of code that differ from the merge base, by file."""

    base: str
    merge_base: str
    lines: dict[str, list[int]]
    # The lines after which others were deleted. A statement that spans such a cut has changed.
    cuts: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class GitHistory:
    """The state of the checkout's git repository, from which a build's repository is made."""

    # The project's folder in the repository: "", or a path that ends with a slash.
    prefix: str
    # The full name of the branch that is checked out, such as refs/heads/main.
    branch: str | None
    tags: dict[str, str]
    # The tracked files that have uncommitted edits.
    dirty: list[str]
    # The commits at which a shallow clone's history ends.
    shallow: list[str]
    # The length of a short commit hash.
    abbrev: int
    # All refs other than tags. Each has an object's id, or "ref: " and the name of another ref.
    refs: dict[str, str] = field(default_factory=dict)
    # The entries in which the index differs from HEAD, as `git update-index --index-info` reads.
    staged: list[str] | None = None
    # Whether the repository has untracked files outside the project's folder.
    untracked_outside: bool = False
    # The git settings that name remotes, upstream branches and submodules, without credentials.
    settings: dict[str, str] = field(default_factory=dict)
    # The text of each .gitignore, .gitattributes and .gitmodules above the project, by its path.
    outer_rules: dict[str, str] = field(default_factory=dict)

    @property
    def is_from_first_release(self) -> bool:
        """Its archives record neither the index nor the submodules."""
        return self.staged is None


@dataclass(frozen=True)
class Submodule:
    commit: str
    history: GitHistory


@dataclass(frozen=True)
class Manifest:
    """An archive's record of its source."""

    FORMAT: ClassVar[int] = 1

    content_id: str
    commit: str | None = None
    changes: Changes | None = None
    history: GitHistory | None = None
    # The commit's Unix time.
    committed: int = 0
    # The checked-out submodules at any depth, by their paths in the project.
    submodules: dict[str, Submodule] = field(default_factory=dict)
    # The names of files beside the project's code that the archive lacks, since git ignores them.
    ignored: list[str] = field(default_factory=list)
    # The files that git does not track.
    untracked: list[str] = field(default_factory=list)
    # The submodules that are not checked out and the pointers of Git LFS, each with its remedy.
    unfetched: dict[str, str] = field(default_factory=dict)

    @property
    def pack_names(self) -> dict[str, str]:
        """The archive's member for each submodule's git pack, and under "" for the project's."""
        names = {"": ARCHIVE_HISTORY} if self.history else {}
        for number, path in enumerate(sorted(self.submodules), start=1):
            names[path] = f"cardrun-history-{number}.pack"
        return names

    @property
    def branch(self) -> str | None:
        if self.history and self.history.branch:
            return self.history.branch.removeprefix("refs/heads/")
        return None

    @property
    def has_uncommitted_edits(self) -> bool:
        return bool(self.history and self.history.dirty)


@dataclass(frozen=True)
class TracedFile:
    """What a coverage.py plugin said in a job about one of its files, such as a template."""

    plugin: str
    # The source hash of the file that the plugin read.
    hash: str
    statements: list[int]
    excluded: list[int]


@dataclass(frozen=True)
class Bundle:
    """A bundle's record of where its coverage came from."""

    FORMAT: ClassVar[int] = 1

    run: str
    content_id: str
    # The source hash of every Python file that the wheel ships or the tests ran.
    hashes: dict[str, str]
    # The project's folders and modules that the wheel's packages came from.
    packages: list[str]
    changes: Changes | None = None
    # Version files that the build generates. They do not count in the report.
    generated: list[str] = field(default_factory=list)
    # The files outside `packages` that count too, such as those of the project's other packages.
    other_files: list[str] = field(default_factory=list)
    traced: dict[str, TracedFile] = field(default_factory=dict)
    # The coverage.py plugins that change its settings, and so perhaps the gate.
    configuring_plugins: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ListedWheel:
    # Where it is, from the folder of the list.
    path: str
    # The content id of its own files.
    source: str
    # A store has checksums of its own, so only the list in a build job's folder has this.
    sha256: str | None = None


@dataclass(frozen=True)
class WheelList:
    """The further wheels that go with a main wheel, by their names in the settings."""

    FORMAT: ClassVar[int] = 1

    wheels: dict[str, ListedWheel]


@dataclass(frozen=True)
class Edits:
    """What is laid over a base build's wheel."""

    # For each member to replace, the file with its new content.
    members: dict[str, str]
    # Format 1 has this key. A record with a value there is refused, and its wheel is built again.
    description: None = None

    @property
    def files(self) -> list[str]:
        return sorted(set(self.members.values()))


@dataclass(frozen=True)
class OverlayRecipe:
    """How to make an overlaid wheel again from its source."""

    FORMAT: ClassVar[int] = 1

    # Where the base's wheel is, from the folder of this record.
    base: str
    wheel_id: str
    commit: str | None
    edits: Edits
    # False if the base's wheel is exactly what a build of this source gives.
    is_noted: bool = True


@dataclass(frozen=True)
class OverlayNote:
    """Says that a wheel is an earlier build's, with edited files laid over it."""

    FORMAT: ClassVar[int] = 1

    # The commit of the earlier build.
    base_commit: str | None
    edited_files: int

    def sentence(self, details: str = "") -> str:
        files = plural(self.edited_files, "edited file")
        return f"It is {name_of_build(self.base_commit)} with {files} laid over it{details}."


@dataclass(frozen=True)
class FrameworksNote:
    """The versions of the frameworks that a wheel was built with."""

    FORMAT: ClassVar[int] = 1

    frameworks: dict[str, str]


def name_of_build(commit: str | None) -> str:
    return f"the build of {commit[:12]}" if commit else "an earlier build"
