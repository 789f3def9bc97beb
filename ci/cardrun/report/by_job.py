"""Which statements each job and each input has run."""

from collections.abc import Mapping, Sequence

from cardrun.coverage_data.analysis import FileAnalysis
from cardrun.coverage_data.measurements import to_bits, to_lines
from cardrun.report.inputs.merge import Input

# For each file, the statements that each job ran, as the bits of a number.
StatementsByJob = dict[str, dict[str, int]]


def statements_by_input(
    inputs: Sequence[Input], analysed: Mapping[str, FileAnalysis]
) -> StatementsByJob:
    return {file: _inputs_in_file(file, analysis, inputs) for file, analysis in analysed.items()}


def statements_by_job(inputs: Sequence[Input], by_input: StatementsByJob) -> StatementsByJob:
    """Join the inputs that belong to one job, such as its shards."""
    job_of = {item.name: item.job for item in inputs}

    by_job: StatementsByJob = {}
    for file, statements_of_inputs in by_input.items():
        jobs = by_job[file] = {}
        for name, statements in statements_of_inputs.items():
            jobs[job_of[name]] = jobs.get(job_of[name], 0) | statements
    return by_job


def _inputs_in_file(file: str, analysis: FileAnalysis, inputs: Sequence[Input]) -> dict[str, int]:
    covered = to_bits(analysis.statements - analysis.missing)
    first_line = analysis.first_line
    continuation_lines = to_bits(line for line, first in first_line.items() if line != first)

    by_input = {}
    for item in inputs:
        executed = item.executed.get(file, 0)

        # A statement ran if any of its lines did.
        continued = executed & continuation_lines
        if continued:
            executed |= to_bits(first_line[line] for line in to_lines(continued))

        statements = executed & covered
        if statements:
            by_input[item.name] = statements

    return by_input


def unique_statements(by_job: StatementsByJob) -> dict[str, dict[str, list[int]]]:
    """For each job, by file, the statements that no other job ran."""
    unique: dict[str, dict[str, list[int]]] = {}

    for file, jobs in by_job.items():
        run_by_any = 0
        run_by_several = 0
        for statements in jobs.values():
            run_by_several |= run_by_any & statements
            run_by_any |= statements

        for job, statements in jobs.items():
            only_here = statements & ~run_by_several
            if only_here:
                unique.setdefault(job, {})[file] = to_lines(only_here)

    return unique
