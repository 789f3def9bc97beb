"""Nodes that are the pods of a Kubernetes Job, through kubectl."""

import json
import math
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolNotFound, run_tool, run_when_closed
from cardrun.clusters.place import Request, Status
from cardrun.clusters.pods import LABEL, job_object, pod_variables, secret_object
from cardrun.config.schema import Settings
from cardrun.process.run import Process

_TIMEOUT_SECONDS = 60.0
# A restart of the API server must not end the job.
_MAX_OUTAGE_SECONDS = 300.0
# A pod holds its cards while it waits for the others, so that wait has a limit of its own.
_SECONDS_FOR_PEERS = 900.0
# The kubelet keeps trying after these, though they seldom go away.
_SECONDS_WHEN_STUCK = 60.0
_STUCK_REASONS = ("ErrImage", "ImagePullBackOff", "InvalidImageName", "CreateContainer")
_SECONDS_FOR_LAST_LINES = 0.5
# Proxies and API servers close a stream that has been quiet.
_FOLLOW = '"$@"; while sleep 1; do "$@" --tail=0 2>/dev/null; done'
_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass(frozen=True)
class Kubectl:
    settings: Settings
    environ: Mapping[str, str]

    def argv(self, *words: str) -> list[str]:
        namespace = self.settings.kubernetes.namespace
        return ["kubectl", *([f"--namespace={namespace}"] if namespace else []), *words]

    def ask(self, *words: str, document: Any = None) -> str:
        stdin = json.dumps(document, default=str).encode() if document else b""
        try:
            result = run_tool(
                self.argv(*words), env=self.environ, stdin=stdin, timeout=_TIMEOUT_SECONDS
            )
        except ToolNotFound as error:
            raise Unavailable("kubectl is not on PATH. Install it, or remove 'cluster'.") from error
        if not result.ok:
            said = result.error_text or result.output.strip()
            raise Unavailable(f"`kubectl {words[0]}` failed: {said.rstrip('.')}.")
        return result.output

    def create(self, document: Any, *options: str) -> Any:
        return json.loads(
            self.ask("create", "--filename=-", "--output=json", *options, document=document)
        )

    def may(self, *action: str) -> bool:
        with suppress(Unavailable):
            return self.ask("auth", "can-i", *action).strip() == "yes"
        return False

    def items(self, *words: str) -> list[Any]:
        return list(json.loads(self.ask("get", *words, "--output=json"))["items"])


class KubernetesNodes:
    poll_seconds = 1.0

    def __init__(self, request: Request) -> None:
        job, settings = request.job, request.settings
        self._request = request
        self._kubectl = kubectl = Kubectl(settings, request.environ)
        self._name = name = f"cardrun-{job.name.replace('_', '-')[:36]}-{os.urandom(4).hex()}"
        # The last that was seen of each pod, by rank.
        self._pods: dict[int, Any] = {}
        self._followers: dict[int, Process] = {}
        self._status = Status(waiting="the cluster has not answered")
        self._last_answer = time.monotonic()

        variables = pod_variables(job, settings, request.environ)
        document = job_object(name, job, settings, variables)
        self._container = document["spec"]["template"]["spec"]["containers"][0]["name"]
        options = ["--wait=false", "--ignore-not-found", "--request-timeout=5s"]
        delete = kubectl.argv("delete", "job", name, *options)
        self._deleter = run_when_closed(delete, request.environ)
        try:
            kubectl.create(secret_object(kubectl.create(document), request, variables))
        except BaseException:
            self._deleter.communicate()
            raise

    def status(self) -> Status:
        try:
            items = self._kubectl.items("jobs,pods", f"--selector={LABEL}={self._name}")
        except Unavailable:
            if time.monotonic() - self._last_answer > _MAX_OUTAGE_SECONDS:
                raise
            return self._status
        self._last_answer = time.monotonic()

        pods = {
            int(pod["metadata"]["annotations"][_INDEX]): pod
            for pod in items
            if pod["kind"] == "Pod"
        }
        self._pods |= pods
        job = next((item for item in items if item["kind"] == "Job"), None)
        for rank, pod in pods.items():
            if rank not in self._followers and self._state(pod).keys() & {"running", "terminated"}:
                name, container = pod["metadata"]["name"], f"--container={self._container}"
                follow = self._kubectl.argv("logs", "--follow", name, container)
                shell = self._request.shell(self._request.log(rank))
                self._followers[rank] = Process(shell, ["/bin/sh", "-c", _FOLLOW, "sh", *follow])

        failure = self._failure(job, pods)
        if failure:
            has_ended = 0 not in pods or self._state(pods[0]).keys() != {"running"}
            self._status = Status(failure=failure, has_ended=has_ended)
        elif len(self._followers) < self._request.job.nodes and not self._has_ended(pods.get(0)):
            self._status = self._waiting(pods)
        else:
            self._status = Status(has_ended=self._has_ended(pods.get(0)))
        return self._status

    def stop(self) -> None:
        assert self._deleter.stdin is not None
        self._deleter.stdin.close()

    def close(self) -> list[str]:
        if self._followers:
            time.sleep(_SECONDS_FOR_LAST_LINES)
        for follower in self._followers.values():
            follower.stop()
        for follower in self._followers.values():
            follower.wait()

        if not self._deleter.wait():
            return []
        command = shlex.join(self._kubectl.argv("delete", "job", self._name))
        return [f"The pods may hold their cards until 'job-minutes' are over. Run: {command}"]

    def _state(self, pod: Any) -> dict[str, Any]:
        """That of the tests' container. Its one key is "waiting", "running" or "terminated"."""
        statuses = pod["status"].get("containerStatuses", [])
        return next((each["state"] for each in statuses if each["name"] == self._container), {})

    def _has_ended(self, pod: Any) -> bool:
        return pod is not None and "terminated" in self._state(pod)

    def _failure(self, job: Any, pods: Mapping[int, Any]) -> str:
        """The Job deletes its other pods after a failure, so a pod with a reason comes first."""
        reasons = {rank: self._why_failed(pod) for rank, pod in self._pods.items()}
        reasons = {rank: reason for rank, reason in reasons.items() if reason}
        ending = _conditions(job, "FailureTarget", "Failed") if job else ["it was deleted"]
        if not reasons and "DeadlineExceeded" not in "".join(ending):
            for rank, pod in self._pods.items():
                is_deleted = rank not in pods or "deletionTimestamp" in pod["metadata"]
                if job and is_deleted and not self._has_ended(pod):
                    reasons[rank] = "its pod was deleted"

        lines = [f"{self._describe(rank)} was lost: {reason}." for rank, reason in reasons.items()]
        return " ".join(lines) or "".join(
            f"The Job {self._name} ended: {why}." for why in ending[:1]
        )

    def _why_failed(self, pod: Any) -> str:
        if disruptions := _conditions(pod, "DisruptionTarget"):
            return disruptions[0]
        if pod["status"].get("reason"):
            return _reason(pod["status"])

        if pod["status"]["phase"] == "Failed":
            for name, end in _init_states(pod, "terminated").items():
                if end["exitCode"] and not self._has_ended(pod):
                    return f"its init container {name} ended with exit code {end['exitCode']}"

        end = self._state(pod).get("terminated", {})
        if end.get("exitCode") and "deletionTimestamp" not in pod["metadata"]:
            return f"{_reason(end)}, with exit code {end['exitCode']}"
        return ""

    def _waiting(self, pods: Mapping[int, Any]) -> Status:
        patience = _SECONDS_FOR_PEERS if self._followers else math.inf
        lines = []
        for rank in sorted(set(range(self._request.job.nodes)) - self._followers.keys()):
            if rank not in pods:
                reason = self._last_warning(self._name) or "the Job has made no pod for it"
            elif waiting := self._state(pods[rank]).get("waiting"):
                reason = self._last_warning(pods[rank]["metadata"]["name"]) or _reason(waiting)
                for state in (waiting, *_init_states(pods[rank], "waiting").values()):
                    if state.get("reason", "").startswith(_STUCK_REASONS):
                        reason, patience = _reason(state), _SECONDS_WHEN_STUCK
            else:
                reason = (
                    "".join(_conditions(pods[rank], "PodScheduled", status="False")) or "Pending"
                )
            lines.append(f"{self._describe(rank)}: {reason}")
        return Status(waiting="; ".join(lines), patience=patience)

    def _last_warning(self, name: str) -> str:
        """Only events tell of a quota, or of a volume that cannot be mounted."""
        with suppress(Unavailable):  # The user need not be allowed to read them.
            selector = f"--field-selector=type=Warning,involvedObject.name={name}"
            reasons = map(_reason, self._kubectl.items("events", selector))
            # A pod may ask for our Secret a moment before that is made.
            return "".join([each for each in reasons if f'secret "{self._name}"' not in each][-1:])
        return ""

    def _describe(self, rank: int) -> str:
        host = self._pods.get(rank, {}).get("spec", {}).get("nodeName")
        return f"Node {rank} (on {host})" if host else f"Node {rank}"


def _init_states(pod: Any, kind: str) -> dict[str, Any]:
    """By their names, those of a pod's init containers that are in this kind of state."""
    statuses = pod["status"].get("initContainerStatuses", [])
    return {each["name"]: each["state"][kind] for each in statuses if kind in each["state"]}


def _conditions(item: Any, *kinds: str, status: str = "True") -> Sequence[str]:
    conditions = item["status"].get("conditions", [])
    return [
        _reason(each) for each in conditions if each["type"] in kinds and each["status"] == status
    ]


def _reason(entry: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, [entry.get("reason"), entry.get("message")])).rstrip(". ")
