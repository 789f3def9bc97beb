"""Where a job's commands run (this host or its image), in which Python, with which variables."""

import fnmatch
import getpass
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import Unavailable
from cardrun.envs.interpreter import find_interpreter, find_interpreter_inside
from cardrun.envs.venv import Venv
from cardrun.model.jobs import Job
from cardrun.pipeline.context import Context
from cardrun.process.container import Container, Engine, declared_volume, find_engine
from cardrun.process.masking import Secrets
from cardrun.process.run import Shell
from cardrun.source.git import without_repository

# What lets cardrun in is not for the build and the tests, whose logs are published.
_SECRETS = re.compile(r"CARDRUN_(HTTP_TOKEN|\w+_URL|EXIT_FILE|STATE_DIR)|COVERAGE_.+_URL")
_S3_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

# Images that this process has pulled, so that the sessions of one nox run agree on them.
_pulled: set[str] = set()


@dataclass(frozen=True)
class Place:
    venv: Venv
    container: Container | None
    # What commands inherit, and what they get in all.
    inherited: Mapping[str, str]
    env: dict[str, str]
    secrets: Secrets

    def shell(self, cwd: Path, log: Path, lock: int) -> Shell:
        """For build and install commands."""
        timeout = self.venv.settings.build_timeout
        return Shell(
            cwd, self.env, log, timeout, [lock], container=self.container, secrets=self.secrets
        )


def place_of(context: Context, job: Job) -> Place:
    settings, environ = job.settings, context.host.environ
    passed = {
        name: text
        for name, text in environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in settings.pass_env)
    }
    if settings.image:
        container = _container(context, job, settings.image)
        interpreter, inherited = find_interpreter_inside(container, settings.image, settings.python)
        container = replace(container, python=interpreter.executable)
        # Our user has no home and no name in the image, and libraries ask for both.
        inherited |= {"HOME": str(_home(context)), "USER": user_name()}
    else:
        container, interpreter = (
            None,
            find_interpreter(settings.python, context.settings.root, environ),
        )
        withheld = _S3_SECRETS if context.settings.top.store_is_remote else ()
        inherited = {
            name: text
            for name, text in without_repository(environ).items()
            if name not in withheld and not _SECRETS.fullmatch(name)
        }
    # Images often set this. uv compiles nothing, so every process would, on the cards' time.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    inherited |= passed
    venv = Venv(context.state.env(job.name), interpreter, settings)
    # The job's copy of the source is not part of the checkout.
    own = {
        "GIT_CEILING_DIRECTORIES": str(context.state.work_root),
        "CARDRUN_BACKEND": job.backend.name,
    }
    hidden = (*_S3_SECRETS, "CARDRUN_HTTP_TOKEN", *context.settings.workflow.secrets)
    secrets = Secrets(environ.get(name, "") for name in hidden)
    env = venv.activated(inherited | own | dict(settings.env))
    return Place(venv, container, inherited, env, secrets)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run as a user without a name.
        return f"uid{os.getuid()}"


def volumes(context: Context, job: Job) -> list[str]:
    project, environ = context.settings.project, context.host.environ
    return [declared_volume(each, project, environ, _home(context)) for each in job.settings.mounts]


def _home(context: Context) -> Path:
    (home := context.state.container_home).mkdir(exist_ok=True)
    return home


def _container(context: Context, job: Job, image: str) -> Container:
    settings, environ = job.settings, context.host.environ
    mounts = volumes(context, job)
    engine = find_engine(settings.container_engine, environ)
    stale = settings.always_pull and image not in _pulled
    if stale or not (found := engine.image_id(image)):
        found = _pull(context, job, engine, image)
    container = Container(engine, found, settings.shm_size, settings.container_options, mounts)
    return container.mounting(context.state.root).mounting(find_uv_bin(), read_only=True)


def _pull(context: Context, job: Job, engine: Engine, image: str) -> str:
    context.console.say(f"Pulling {image}.")
    log = context.state.job(job.name) / "logs/pull.log"
    shell = Shell(context.state.root, engine.environ, log, job.settings.build_timeout)
    ended = shell.run(engine.path, "pull", "--", image)
    if not ended.ok or not (found := engine.image_id(image)):
        raise Unavailable(
            f"The image {image} cannot be pulled:\n{shell.tail(6)}\nCheck its name and this user's "
            "login to its registry."
        )
    _pulled.add(image)
    return found
