"""What `--help` says about each option. A task's own description is its docstring."""

_BACKEND = "Only this backend. Repeatable."
_BASE = "The git ref that changed lines are measured from."

COMMON_OPTIONS = {
    "--debug": "Show every command, and the traceback behind an error.",
    "-h, --help": "Show this help. After a task's name, show that task's options.",
    "-l, --list": "List the tasks.",
    "-V, --version": "Show cardrun's version.",
}

# The keys are the names of the task's function and of its parameters.
TASK_OPTIONS: dict[str, dict[str, str]] = {
    "apply_updates": {
        "job": "A test job, such as cuda_unit.",
    },
    "cards": {
        "backend": "Only this backend.",
        "json": "Print JSON.",
    },
    "clean": {
        "days": "Keep what was used within this many days. Default: 14.",
        "dry_run": "List the folders, and remove nothing.",
    },
    "config": {
        "job": "A job, as in `cardrun config xpu_4cards`, where --job is left out. "
        "Default: every job, without the defaults.",
        "set": "KEY=VALUE, as a session takes it. Repeatable.",
    },
    "coverage_report": {
        "url": "A bundle, archive, data file or folder. Repeatable. Default: the COVERAGE_*_URL "
        "variables, else this run's bundles in the store.",
        "base": _BASE,
        "fail_under": "The minimum total coverage, in percent.",
        "diff_fail_under": "The minimum coverage of changed lines, in percent.",
        "diff_include": "Only changed files that match this pattern count. Repeatable.",
        "formats": "Some of xml,json,lcov,html, or none. Default: all.",
        "allow_partial": "Judge the rest when an input is unreadable.",
        "backend": "Expect every job of this backend. Repeatable.",
        "suite": "Expect this suite's jobs, and not the ordinary ones. Repeatable; the name "
        "'ordinary' stands for those.",
        "archive_url": "Report on this source archive, not on the working tree.",
        "out": "The output folder. Default: .cardrun/report.",
    },
    "doctor": {
        "backend": _BACKEND,
        "run": "Also lease cards, and ask each backend's framework which of them it sees.",
        "json": "Print JSON, with the probes' raw output.",
    },
    "history": {
        "days": "How many days to look back. Default: 30.",
        "json": "Print JSON.",
        "out": "The folder for the page. Default: .cardrun/history.",
        "pull_requests": "Count the runs of pull requests too.",
    },
    "init": {},
    "matrix": {
        "format": "table, markdown or json. Default: table.",
        "json": "The same as --format json.",
    },
    "schema": {},
    "shell": {
        "job": "A test job, such as cuda_4cards.",
        "command": "Run this shell command, and exit with its code.",
        "cards": "Lease only this many cards. Default: all the job's.",
        "fresh": "Do not reuse a wheel or an environment.",
    },
    "sign": {
        "url": "A file in the S3 store.",
        "hours": "How long the URL works, at most 168. Default: 24.",
    },
    "submit": {
        "backend": _BACKEND,
        "base": _BASE,
        "suite": "Run this suite's jobs, and not the ordinary ones. Repeatable; the name "
        "'ordinary' stands for those.",
    },
    "why": {
        "job": "A test job, such as cuda_4cards.",
        "file": "Only this test file, or those in this folder.",
    },
    "workflow": {
        "service": "github, azure, gitlab or buildkite.",
        "backend": _BACKEND,
        "out": "The file to write. Default: the service's usual place.",
        "check": "Write nothing, and fail if the file is stale.",
    },
}
