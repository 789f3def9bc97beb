"""What a session or a task starts with.

Only their top-level functions take a Context. Those pass on the parts that a function uses.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import quote

from cardrun.base.console import Console
from cardrun.base.text import redact
from cardrun.config.host import Host, first_set
from cardrun.config.schema import Settings
from cardrun.services.detect import CiRun
from cardrun.source.git import find_git
from cardrun.stage.apart import kept_apart
from cardrun.state.folder import StateFolder, open_state_folder
from cardrun.state.kept import with_kept_files
from cardrun.store.download import Downloader
from cardrun.store.remote import REGION_VARIABLES, Access
from cardrun.store.stores import Stores, open_stores


@dataclass(frozen=True)
class Context:
    settings: Settings
    host: Host
    # What the CI service's variables say.
    announced: CiRun
    console: Console
    # The commit of the source, where that is not the checkout's.
    commit: str | None = None
    # Whether a desk is to see the URLs of local files too.
    shows_outputs: bool = True

    @cached_property
    def ci(self) -> CiRun:
        if not self.announced.service:
            return self.announced

        git = find_git(self.settings.root, self.host.environ) if self.announced.commit else None
        commit = self.commit or (git.ask("rev-parse", "--verify", "HEAD") if git else None)
        ci = kept_apart(
            self.announced,
            commit,
            self.settings,
            lambda: self._open_stores(None).main,
            self.access,
            self.console,
        )
        workflow = self.settings.workflow
        may_publish = workflow.may_publish(ci.branch) and not ci.pull_request
        return replace(ci, publishes=workflow.publish_wheels and may_publish)

    @cached_property
    def state(self) -> StateFolder:
        """Created on first use, so that a task which only reads leaves no folder behind."""
        state = open_state_folder(self.settings.root, self.host.state_dir)
        state = replace(state, pull_request=self.ci.pull_request, repository=self.ci.repository)
        return with_kept_files(
            state,
            self.settings.project,
            self.host,
            self.console,
            is_on_service=bool(self.ci.service),
        )

    @cached_property
    def access(self) -> Access:
        top = self.settings.top
        return Access(
            limits=self.settings.limits,
            endpoint=None if self.host.has_aws_endpoint else top.store_endpoint,
            token=self.host.token,
            token_hosts=self.host.token_hosts,
            region=top.store_region or first_set(self.host.environ, *REGION_VARIABLES),
            addressing=top.store_addressing,
        )

    @cached_property
    def downloader(self) -> Downloader:
        return Downloader(self.access, self.console)

    @cached_property
    def stores(self) -> Stores:
        return self._open_stores(self.ci.pull_request)

    def _open_stores(self, pull_request: str | None) -> Stores:
        root = self.settings.root
        # The default store stays beside the settings even with CARDRUN_STATE_DIR, so that jobs
        # with state folders of their own share it.
        location = self.settings.top.store or str(open_state_folder(root).store)
        return open_stores(location, root, self.access, pull_request)

    @property
    def store_is_outside(self) -> bool:
        """Whether others may read the store."""
        return self.settings.store_is_outside or bool(self.settings.top.store_public_url)

    @property
    def leaves_checkout(self) -> bool:
        """Whether an archive does so. A workflow without a store uploads it as an artifact."""
        return self.store_is_outside or self.ci.service is not None

    def output(self, name: str, url: str) -> None:
        """Show a stage's result, and hand it to the workflow's later jobs."""
        public_url = self.settings.top.store_public_url
        store_url = self.stores.main.url("")
        if public_url and url.startswith(store_url):
            key = url.removeprefix(store_url)
            url = f"{public_url.rstrip('/')}/{quote(key)}"

        url = redact(url)
        if self.shows_outputs or self.console.shows_details or not url.startswith("file:"):
            self.console.output(name, url)
        self.ci.write_output(name, url)
