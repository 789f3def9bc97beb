"""Routing the tests of a job's copy of the source."""

from itertools import chain

from cardrun.guest.shared.selection import Selectors
from cardrun.hardware.vendors import VENDORS
from cardrun.model.jobs import Job, Pipeline, job_graph
from cardrun.source.tree import SourceTree
from cardrun.stage.context import Context
from cardrun.suite.discover.outline_cache import cached_outlines
from cardrun.suite.route.project import route_project
from cardrun.suite.route.routing import Piece
from cardrun.suite.route.untaken import fail_untaken


def route_source(context: Context, pipeline: Pipeline, job: Job, tree: SourceTree) -> list[Piece]:
    """The pieces of all jobs of the backend."""
    settings = context.settings
    show_progress = context.console.slow_progress("Reading Python files")
    cache_dir = context.host.cache_dir
    pull_request = context.ci.pull_request
    with cached_outlines(tree.folder, cache_dir, settings.project, pull_request) as outlines:

        def route(line: Pipeline) -> list[Piece]:
            return route_project(
                line, outlines, tree.files, settings.top.router, show_progress, tree.links
            )

        others = [
            line for line in job_graph(settings).values() if line.backend.name != job.backend.name
        ]
        return fail_untaken(
            route(pipeline),
            lambda: chain.from_iterable(map(route, others)),
            known_backends={*VENDORS, *settings.backends},
            exclusions=Selectors(job.settings.exclude),
        )
