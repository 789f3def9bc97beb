"""Whatever attempts its jobs make, a run passes only if the last whole one of each has passed."""

import random

import pytest

from attempts import JOBS, PARTIAL, WHOLE, Attempts

STEPS = 8
# Without this weight, hardly any run would pass.
KINDS = [*WHOLE, *PARTIAL, *["passed"] * 3]


@pytest.fixture(scope="module")
def attempts(new_project):
    return Attempts(new_project())


@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_after_each_step(attempts, seed):
    chance = random.Random(seed)
    last_whole = dict.fromkeys(JOBS, "absent")
    steps = []
    attempts.start_run()

    for _ in range(STEPS):
        job, kind = chance.choice(JOBS), chance.choice(KINDS)
        steps.append((job, kind))
        attempts.make(job, kind)
        if kind in WHOLE:
            last_whole[job] = kind

        options = chance.choice([[], ["--backend=cpu"]])
        has_passed = attempts.report(*options)["run"] == "passed"
        assert has_passed == (set(last_whole.values()) == {"passed"}), (steps, options)
