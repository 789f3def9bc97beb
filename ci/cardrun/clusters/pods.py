"""The Kubernetes objects of a job that spans nodes: an Indexed Job, and a Secret that it owns.

The Secret has the variables' values, the order, the settings and this very cardrun. So the image
needs only Python and pip, and the Job shows nothing that is secret.
"""

import base64
import fnmatch
import importlib.metadata
import io
import posixpath
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml

import cardrun
from cardrun.base.errors import UsageError
from cardrun.base.files import read_text
from cardrun.clusters.place import NODE_PROGRAM, Request
from cardrun.config.schema import Settings
from cardrun.model.jobs import Job

LABEL = "cardrun-job"
# A pod's own folder, with cardrun, the settings and the state.
SCRATCH = "/cardrun"
SETTINGS_FOLDER = f"{SCRATCH}/checkout"

_FILES = "files.zip"
_SECRET_FOLDER = "/cardrun-secret"
# If cardrun cannot delete a Job, the cluster does so this long after the Job's end.
_SECONDS_KEPT = 300

# The variables that a pod gets, beside those of `pass-env` and the workflow's inputs.
_OWN_VARIABLES = (
    "CI",
    "CARDRUN_HTTP_TOKEN*",
    "CARDRUN_*TIMEOUT",
    "CARDRUN_SIMULATE",
    "CARDRUN_PYTHON",
    "CARDRUN_RETRIES",
    "CARDRUN_DEBUG",
)
_S3_VARIABLES = ("AWS_*ACCESS_KEY*", "AWS_SESSION_TOKEN", "AWS_*REGION", "AWS_ENDPOINT_URL*")

# The arguments are some modules, and the packages to install unless the image has those. An image
# that has cardrun has what cardrun needs.
_START_NODE = f"""set -e
export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
python3 -c "import $0" 2>/dev/null || python3 -m pip install --quiet --target {SCRATCH}/lib "$@"
python3 -m zipfile --extract {_SECRET_FOLDER}/{_FILES} {SCRATCH}
cd {SCRATCH}/lib
export CARDRUN_IMAGE=none
exec python3 {" ".join(NODE_PROGRAM)} {SCRATCH}/order.json $JOB_COMPLETION_INDEX $CARDRUN_ADDRESS
"""


class _Resources(msgspec.Struct):
    limits: dict[str, Any] = {}
    requests: dict[str, Any] = {}


class _Container(msgspec.Struct, rename="camel"):
    env: list[dict[str, Any]] = []
    volume_mounts: list[dict[str, Any]] = []
    resources: _Resources | None = None


class _Spec(msgspec.Struct):
    containers: list[_Container] = []
    volumes: list[Any] = []


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}


class _Template(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The shape of the parts that cardrun changes. The cluster checks the rest."""

    api_version: str = ""
    kind: Literal["Pod"] = "Pod"
    metadata: _Metadata | None = None
    spec: _Spec | None = None


def job_object(name: str, job: Job, settings: Settings, variables: Mapping[str, str]) -> Any:
    pod = _read_template(settings)
    pod.setdefault("metadata", {}).pop("name", None)
    pod["metadata"].pop("namespace", None)
    labels = pod["metadata"].setdefault("labels", {})
    labels[LABEL] = name

    spec = pod["spec"]
    spec["restartPolicy"] = "Never"
    # Tests have no business with the cluster, and its services' variables would confuse servers.
    spec.setdefault("automountServiceAccountToken", False)
    spec.setdefault("enableServiceLinks", False)

    container = spec["containers"][0]
    container.setdefault("name", "tests")
    if not container.setdefault("image", job.settings.image):
        raise UsageError(
            f"{job.name} runs in pods, and has no image. Name one in the file of kubernetes.pod, "
            "or set 'image' and leave CARDRUN_IMAGE unset."
        )
    if job.settings.always_pull:
        container["imagePullPolicy"] = "Always"
    container["command"] = ["/bin/sh", "-c", _START_NODE]
    with_s3 = settings.top.store_is_remote
    modules = "cardrun.job.nodes.main, boto3" if with_s3 else "cardrun.job.nodes.main"
    container["args"] = [modules, *_requirements(with_s3=with_s3)]

    env: list[Any] = [
        {"name": "CARDRUN_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "CARDRUN_HOST", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    for variable in variables:
        source = {"secretKeyRef": {"name": name, "key": variable}}
        env.append({"name": variable, "valueFrom": source})
    own_env = container.get("env", [])
    own_names = {entry.get("name") for entry in own_env}
    container["env"] = [entry for entry in env if entry["name"] not in own_names] + own_env

    if job.backend.vendor.has_cards:
        cards = {card_resource(job, settings): job.backend.vendor.groups.round_up(job.cards)}
        for kind in ("limits", "requests"):
            container.setdefault("resources", {}).setdefault(kind, {}).update(cards)

    # The setting has a size as docker spells it, such as 16g.
    size = job.settings.shm_size.upper().removesuffix("B")
    volumes: dict[str, Any] = {
        SCRATCH: {"emptyDir": {}},
        _SECRET_FOLDER: {
            "secret": {"secretName": name, "items": [{"key": _FILES, "path": _FILES}]}
        },
        "/dev/shm": {
            "emptyDir": {"medium": "Memory", "sizeLimit": size if size.isdecimal() else f"{size}i"}
        },
    }
    mounts = container.setdefault("volumeMounts", [])
    for number, (path, volume) in enumerate(volumes.items()):
        if all(mount.get("mountPath") != path for mount in mounts):
            spec.setdefault("volumes", []).append({"name": f"cardrun-{number}", **volume})
            mounts.append({"name": f"cardrun-{number}", "mountPath": path})

    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        # A queue such as Kueue's reads its label from the Job.
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "completionMode": "Indexed",
            "completions": job.nodes,
            "parallelism": job.nodes,
            # A pod that fails or is deleted ends the others, and is not replaced.
            "backoffLimit": 0,
            "activeDeadlineSeconds": job.settings.job_minutes * 60,
            "ttlSecondsAfterFinished": _SECONDS_KEPT,
            "template": {"metadata": pod["metadata"], "spec": spec},
        },
    }


def secret_object(owner: Any, request: Request, variables: Mapping[str, str]) -> Any:
    """`owner` is the Job as the cluster has made it."""
    name = owner["metadata"]["name"]
    reference = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": name,
        "uid": owner["metadata"]["uid"],
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {LABEL: name}, "ownerReferences": [reference]},
        "stringData": variables,
        "data": {_FILES: base64.b64encode(_pack_files(request)).decode()},
    }


def pod_variables(job: Job, settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    patterns = [*_OWN_VARIABLES, *job.settings.pass_env, *settings.inputs]
    if settings.top.store_is_remote:
        patterns += _S3_VARIABLES
    return {name: environ[name] for each in patterns for name in fnmatch.filter(environ, each)}


def card_resource(job: Job, settings: Settings) -> str:
    resource = settings.kubernetes.resource or job.backend.vendor.resource
    if not resource:
        raise UsageError(
            f"Set kubernetes.resource to the cluster's name for a {job.backend.name} card."
        )
    return resource


def _read_template(settings: Settings) -> Any:
    """A Pod, or what a Job has under `template`. Its first container runs the tests."""
    if not settings.kubernetes.pod:
        return {"spec": {"containers": [{}]}}

    file = settings.project / settings.kubernetes.pod
    try:
        # This drops the keys that have no value, as Kubernetes does.
        documents = [_without_nulls(each) for each in yaml.safe_load_all(read_text(file)) if each]
    except yaml.YAMLError as error:
        raise UsageError(f"{file} is not YAML: {error}") from error
    if len(documents) != 1:
        raise UsageError(f"{file} must describe one Pod, and has {len(documents)} documents.")
    (pod,) = documents

    try:
        msgspec.convert(pod, _Template)
    except msgspec.ValidationError as error:
        raise UsageError(f"{file} must describe a Pod: {error}.") from error
    pod.setdefault("spec", {})["containers"] = pod["spec"].get("containers") or [{}]
    return pod


def _without_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return [_without_nulls(item) for item in data] if isinstance(data, list) else data


def _requirements(*, with_s3: bool) -> list[str]:
    """pip applies the markers for the pod's Python, except that of an extra."""
    lines = importlib.metadata.requires("cardrun") or []
    extras = [line for line in lines if "extra ==" in line]
    s3_packages = [line.partition(";")[0] for line in extras] if with_s3 else []
    return [line for line in lines if line not in extras] + s3_packages


def _pack_files(request: Request) -> bytes:
    settings = request.settings
    assert settings.file is not None

    package = Path(cardrun.__file__).parent
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as files:
        for module in package.rglob("*.py"):
            files.write(module, f"lib/cardrun/{module.relative_to(package)}")
        files.write(request.order, "order.json")
        files.write(settings.file, f"checkout/{settings.file.name}")
        files.write(settings.project, posixpath.normpath(f"checkout/{settings.top.project}"))
    return packed.getvalue()
