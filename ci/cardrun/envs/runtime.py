"""Where a job's commands run: on this host or in an image, with which Python and variables."""

import fnmatch
import getpass
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.masking import Secrets, secrets_of
from cardrun.config.schema import Settings
from cardrun.envs.caches import open_caches
from cardrun.envs.image.opening import open_image
from cardrun.envs.interpreter import find_interpreter
from cardrun.envs.vendor.inherited import find_inherited
from cardrun.envs.venv import Venv
from cardrun.model.jobs import Job
from cardrun.process.container import Container, Engine, declared_volume, find_engine
from cardrun.process.run import Shell
from cardrun.source.git import without_repository
from cardrun.state.folder import StateFolder

# These are for cardrun alone. Builds and tests do not get them, since their logs are published.
_OWN_VARIABLES = re.compile(
    r"CARDRUN_(HTTP_TOKEN|\w+_URL|EXIT_FILE|OUTPUT_FILE|STAGE_RESULTS|STATE_DIR)|COVERAGE_.+_URL"
)
_S3_KEYS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",  # With this, GitHub's OIDC provider hands out new keys.
)
_TRUE_FOR_UV = ("1", "true", "t", "yes", "y", "on")

# The images that this process has pulled, so that all sessions of one nox run use the same ones.
_pulled_images: set[str] = set()


@dataclass(frozen=True)
class Runtime:
    venv: Venv
    container: Container | None
    # The variables that come from the host or the image, and all that a command gets.
    inherited: Mapping[str, str]
    env: dict[str, str]
    secrets: Secrets
    # Where the output of its commands lies until it is masked.
    drafts: Path
    # The folder that holds those of the setting `caches`, if it names any.
    cache: Path | None

    def in_copy(self, checkout: Path, copy: Path) -> "Runtime":
        """Make the entries of PYTHONPATH that lead into the checkout lead into the job's copy."""
        python_path = self.env.get("PYTHONPATH")
        if not python_path:
            return self

        entries = []
        for entry in python_path.split(os.pathsep):
            path = checkout / entry  # A relative entry is relative to the project.
            if path.resolve().is_relative_to(checkout):
                in_copy = copy / path.resolve().relative_to(checkout)
                if in_copy.exists():
                    path = in_copy
            entries.append(str(path))

        return replace(self, env=self.env | {"PYTHONPATH": os.pathsep.join(entries)})

    def shell(self, cwd: Path, log: Path, lock: int) -> Shell:
        """A shell for build and install commands."""
        return Shell(
            cwd=cwd,
            env=self.env,
            log=log,
            timeout=self.venv.settings.build_timeout,
            locks=[lock],
            container=self.container,
            secrets=self.secrets,
            drafts=self.drafts,
        )


def make_runtime(
    job: Job, settings: Settings, environ: Mapping[str, str], state: StateFolder, console: Console
) -> Runtime:
    state.kept.mkdir(parents=True, exist_ok=True)

    if job.settings.image:
        plain = _make_container(job, settings.project, environ, state, console)
        image = open_image(plain, job.settings, state, user_name(), console)
        container, interpreter, inherited = image.container, image.interpreter, image.environ
        moved = dict(image.moved)
        # Our user has no home and no name in the image, and libraries ask for both.
        inherited |= {"HOME": str(state.container_home), "USER": user_name()}
    else:
        container = None
        moved = _caches_of_pull_request(state, environ)
        interpreter = find_interpreter(job.settings.python, settings.root, environ)
        inherited = _host_variables(environ, withhold_s3_keys=settings.top.store_is_remote)

    # Images often set this. uv compiles nothing, so every process would, while it holds cards.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    for name, value in environ.items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in job.settings.pass_env):
            inherited[name] = value
            moved.pop(name, None)

    own_variables = {
        "CARDRUN_BACKEND": job.backend.name,
        "CARDRUN_VENDOR": job.backend.vendor.name,
        # git must not take the job's copy of the source for a part of the checkout.
        "GIT_CEILING_DIRECTORIES": str(state.work_root),
    }
    caches = open_caches(job, state, console)
    own_variables |= {name: str(folder) for name, folder in caches.items()}
    if container:
        container = container.mounting(*caches.values())
    env = inherited | moved | own_variables | dict(job.settings.env)

    venv = Venv(state.env(job.name), interpreter, job.settings)
    if job.settings.system_site_packages:
        venv = replace(venv, inherited=find_inherited(interpreter, container, env))
    env = venv.activated(env)

    secrets = secrets_in(environ, settings)
    cache = next((folder.parent for folder in caches.values()), None)
    return Runtime(venv, container, inherited, env, secrets, state.log_drafts(job.name), cache)


def secrets_in(environ: Mapping[str, str], settings: Settings) -> Secrets:
    return secrets_of(environ, (*_S3_KEYS, "CARDRUN_HTTP_TOKEN", *settings.workflow.secrets))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run as a user without a name.
        return f"uid{os.getuid()}"


def volume_options(
    job: Job, project: Path, environ: Mapping[str, str], state: StateFolder
) -> list[str]:
    """The container engine's options for the setting `mounts`."""
    home = state.container_home
    home.mkdir(parents=True, exist_ok=True)
    return [declared_volume(mount, project, environ, home) for mount in job.settings.mounts]


def _caches_of_pull_request(state: StateFolder, environ: Mapping[str, str]) -> dict[str, str]:
    """The user's caches would hand a wheel that a pull request has compiled to a branch's run."""
    # Without a network, nothing can be installed from an empty cache.
    is_offline = environ.get("UV_OFFLINE", "").lower() in _TRUE_FOR_UV
    if not state.pull_request or is_offline:
        return {}

    return {
        "UV_CACHE_DIR": str(state.installer_cache("uv")),
        "PIP_CACHE_DIR": str(state.installer_cache("pip")),
    }


def _host_variables(environ: Mapping[str, str], *, withhold_s3_keys: bool) -> dict[str, str]:
    variables = {}
    for name, value in without_repository(environ).items():
        is_withheld = _OWN_VARIABLES.fullmatch(name) or (withhold_s3_keys and name in _S3_KEYS)
        if not is_withheld:
            variables[name] = value
    return variables


def _make_container(
    job: Job, project: Path, environ: Mapping[str, str], state: StateFolder, console: Console
) -> Container:
    settings = job.settings
    volumes = volume_options(job, project, environ, state)
    engine = find_engine(settings.container_engine, environ)
    image_id = _obtain_image(job, engine, state, console)

    container = Container(engine, image_id, settings.shm_size, settings.container_options, volumes)
    container = container.mounting(state.root).mounting(*_driver_files(job), read_only=True)
    if state.in_cache:
        # The rest of the cache is not for this run: other pull requests keep their files there.
        state.envs_root.mkdir(exist_ok=True)
        # Only a folder with a file shows whether the engine's daemon sees it.
        (state.container_home / ".cardrun-home").touch()
        container = container.mounting(state.envs_root, state.container_home)
    return container.mounting(find_uv_bin(), read_only=True)


def _driver_files(job: Job) -> list[str]:
    """A framework may need these to be imported at all. An engine refuses a second mount of one."""
    mentioned = " ".join([*job.settings.mounts, *job.settings.container_options])
    files = job.backend.vendor.driver_files
    return [file for file in files if os.path.exists(file) and file not in mentioned]


def _obtain_image(job: Job, engine: Engine, state: StateFolder, console: Console) -> str:
    """The id of the job's image, which is pulled first if need be."""
    image = job.settings.image
    assert image is not None

    must_pull = job.settings.always_pull and image not in _pulled_images
    if not must_pull and (image_id := engine.image_id(image)):
        return image_id

    console.say(f"Pulling {image}.")
    log = state.job(job.name) / "logs/pull.log"
    shell = Shell(
        state.root,
        engine.environ,
        log,
        job.settings.build_timeout,
        secrets=secrets_of(engine.environ),
    )
    result = shell.run(engine.path, "pull", "--", image)

    image_id = engine.image_id(image) if result.ok else None
    if not image_id:
        raise Unavailable(
            f"The image {image} cannot be pulled:\n{shell.tail(6)}\nCheck its name and this user's "
            "login to its registry."
        )

    _pulled_images.add(image)
    return image_id
