"""Writing a workflow as YAML that people can read."""

from typing import Any

import yaml

from cardrun.services.document import Inline


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Inline):
            return self.represent_mapping("tag:yaml.org,2002:map", dict(data), flow_style=True)
        if isinstance(data, list | tuple):
            short = not any(isinstance(each, dict) for each in data)
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=short)
        return super().represent_data(data)


def as_yaml(document: dict[str, Any]) -> str:
    """With an empty line before each job."""

    def dump(part: object) -> str:
        return yaml.dump(part, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)

    jobs = document["jobs"]
    apart = [[each] for each in jobs] if isinstance(jobs, list) else [{k: jobs[k]} for k in jobs]
    bodies = (dump({"jobs": each}).removeprefix("jobs:\n") for each in apart)
    head = dump({key: value for key, value in document.items() if key != "jobs"})
    return f"{head}jobs:\n" + "\n".join(bodies)
