"""Running the commands of the setting `setup`, which prepare a job before it takes cards."""

from dataclasses import replace

from cardrun.base.console import Console
from cardrun.base.errors import SetupFailed, Unavailable, UsageError
from cardrun.base.text import first_few, redact
from cardrun.base.tree import change_times, changed_names
from cardrun.envs.runner_faults import is_runner_fault
from cardrun.job.prepare.install import Installation
from cardrun.model.jobs import Job
from cardrun.process.run import Shell


def run_setup(job: Job, installation: Installation, shell: Shell, console: Console) -> None:
    shell = replace(shell, log=shell.log.with_name("setup.log"))
    site_packages, modules = installation.venv.site_packages, installation.shipped.origins
    times_before = change_times(site_packages, modules)

    for command in job.settings.setup:
        shown = shell.secrets.masked(redact(command))
        console.say(f"Setting up: {shown}")

        result = shell.run("/bin/sh", "-c", command)
        if not result.ok:
            cause = result.cause(shell.timeout)
            message = f"The set-up command `{shown}` {cause}:\n{shell.tail()}\nLog: {shell.log}"
            raise Unavailable(message) if is_runner_fault(shell) else SetupFailed(message)

    replaced = sorted(changed_names(times_before, change_times(site_packages, modules)))
    if replaced:
        raise UsageError(
            f"'setup' has changed the installed wheel ({first_few(replaced, 3)}), so the tests "
            "would not test this source. If it installs packages, give pip the option --no-deps."
        )
