"""Writing a workflow as YAML that people can read."""

import re
from typing import Any

import yaml

from cardrun.services.document import Inline, Lines, Quoted

# This is wide enough that no command or expression is folded.
_LINE_WIDTH = 10_000
# PyYAML knows YAML 1.1, and the services read YAML 1.2, in which more texts look like numbers.
_YAML_1_2_NUMBER = re.compile(
    r"""( [-+]? (\.[0-9]+ | [0-9]+ (\.[0-9]*)?) ([eE][-+]?[0-9]+)?
        | 0o[0-7]+
        | 0x[0-9a-fA-F]+
        )$
    """,
    re.VERBOSE,
)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Inline):
            return self.represent_mapping("tag:yaml.org,2002:map", dict(data), flow_style=True)

        if isinstance(data, Lines):
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=False)

        if isinstance(data, list | tuple):
            on_one_line = not any(isinstance(item, dict) for item in data)
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=on_one_line)

        if isinstance(data, Quoted):
            return self.represent_scalar("tag:yaml.org,2002:str", str(data), style="'")

        if isinstance(data, str) and "\n" in data:
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="|")

        if isinstance(data, str) and _YAML_1_2_NUMBER.match(data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="'")

        return super().represent_data(data)


def as_yaml(document: dict[str, Any], jobs_key: str | None = "jobs") -> str:
    """Write a workflow, with an empty line between its jobs. `jobs_key` is as in WorkflowWriter."""
    header = dict(document)
    jobs = header.pop("jobs")
    if spec := header.pop("spec", None):
        # GitLab takes a pipeline's inputs in a document of their own.
        return _dump({"spec": spec}) + "---\n" + as_yaml(header | {"jobs": jobs}, jobs_key)

    # Some services have a list of jobs, and others a mapping. PyYAML writes no empty lines, so
    # each job is written as a document of its own.
    if isinstance(jobs, list):
        parts: list[object] = [[job] for job in jobs]
    else:
        parts = [{name: job} for name, job in jobs.items()]

    if jobs_key is None:
        return "\n".join(map(_dump, [header, *parts]))

    heading = f"{jobs_key}:\n"
    job_texts = [_dump({jobs_key: part}).removeprefix(heading) for part in parts]
    return _dump(header) + heading + "\n".join(job_texts)


def _dump(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=_LINE_WIDTH, allow_unicode=True)
