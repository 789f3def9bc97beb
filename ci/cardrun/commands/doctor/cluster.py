"""Asking a cluster whether it would run a job that spans nodes. Nothing is started."""

from cardrun.clusters.kubernetes import Kubectl
from cardrun.clusters.pods import card_resource, job_object
from cardrun.clusters.slurm import Slurm, job_options
from cardrun.commands.doctor.checklist import Finding, ok, problem
from cardrun.config.schema import SLURM
from cardrun.model.jobs import Job
from cardrun.stage.context import Context
from cardrun.store.download import local_path

_NEEDED_RIGHTS = (
    ("create", "secrets"),
    ("delete", "jobs"),
    ("list", "jobs"),
    ("list", "pods"),
    ("get", "pods", "--subresource=log"),
)


def check_cluster(job: Job, context: Context) -> Finding:
    if job.cluster == SLURM:
        slurm = Slurm(context.settings.root, context.host.environ)
        slurm.try_out(job_options(job))
        return ok(f"Slurm would run it on {job.nodes} nodes")
    return _check_kubernetes(job, context)


def _check_kubernetes(job: Job, context: Context) -> Finding:
    settings = context.settings
    kubectl = Kubectl(settings, context.host.environ)
    document = job_object("cardrun-doctor", job, settings, {})
    kubectl.create(document, "--dry-run=server")
    lacking = [" ".join(words) for words in _NEEDED_RIGHTS if not kubectl.may(*words)]
    if lacking:
        return problem(f"this user may not {', '.join(lacking)}. Add that to its role.")

    if job.backend.vendor.has_cards and kubectl.may("list", "nodes", "--all-namespaces"):
        resource = card_resource(job, settings)
        counts = [
            int(node["status"]["allocatable"].get(resource, 0)) for node in kubectl.items("nodes")
        ]
        room = sum(count // job.backend.vendor.groups.round_up(job.cards) for count in counts)
        if room < job.nodes:
            return problem(
                f"it needs {job.nodes} pods with {job.cards} of {resource}, and the cluster has "
                f"room for {room}. Check kubernetes.resource, unless nodes are added on demand."
            )

    store = local_path(context.stores.main.url(""))
    mounts = document["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    if store and not any(store.is_relative_to(mount["mountPath"]) for mount in mounts):
        return problem(
            f"its pods do not mount the store, {store}. Mount it in kubernetes.pod, or use S3."
        )
    return ok(f"Kubernetes would run it in {job.nodes} pods")
