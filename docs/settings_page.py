"""Write the settings in settings.md from the schema: `python docs/settings_page.py`."""

import json
from pathlib import Path

from cardrun.config import schema
from cardrun.config.job_settings import JobSettings
from cardrun.config.setting import settings_in

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- settings_page.py writes all that follows. -->\n"
SECTIONS = {
    "Top level": schema.TopSettings,
    "Job settings": JobSettings,
    "`backends.<name>`": schema.BackendSettings,
    "`suites.<name>`": schema.SuiteSettings,
    "`wheels.<name>`": schema.WheelSettings,
    "`metrics.<name>`": schema.MetricSettings,
    "`coverage`": schema.CoverageSettings,
    "`workflow`": schema.WorkflowSettings,
    "`kubernetes`": schema.KubernetesSettings,
    "`limits`": schema.Limits,
}


def page_text() -> str:
    lines = [PAGE.read_text().partition(MARK)[0] + MARK]
    for title, section in SECTIONS.items():
        lines += [f"## {title}", ""]
        for key, setting in settings_in(section).items():
            default = setting.default
            if isinstance(default, float):
                default = int(default)
            shown = f" (`{json.dumps(default)}`)" if default else ""
            description = setting.description.replace("*", r"\*")
            lines.append(f"- `{key}`{shown}: {description}")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page_text())
