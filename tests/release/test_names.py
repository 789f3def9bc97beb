"""The released sessions, tasks, options, variables, outputs, markers and fixtures still work."""

import json
import re

import pytest

from release.demo import RUN, member
from release.released import NAMES, NAMES_BY_RELEASE
from throwaway import ROOT, UNAVAILABLE, USAGE, Project

VARIABLES = NAMES["variables"]
TASK_CALLS = [call for names in NAMES_BY_RELEASE for call in names["tasks"].items()]
TASK_CALLS += NAMES["task-arguments"].items()
SETTINGS = """
    simulate = 8
    unit = ["tests/unit"]
    cases = ["tests/cases"]
    bench = ["tests/bench"]
    artifacts = ["noxfile.py"]
    [backends.xpu]
    cards = [1, 4]
    [suites.nightly]
    cards = [1, 4]
"""
# A benchmark, since that kind of job has every marker, fixture and variable.
WITNESS = """
    import inspect, json, os, pathlib, sys, pytest

    @pytest.mark.cards(1)
    @pytest.mark.backends("xpu", "cuda")
    @pytest.mark.skip_backend("rocm", reason="why")
    @pytest.mark.duration(1)
    @pytest.mark.shapes("size", [4])
    def test_witness(request, benchmark, size, cards, port, serve, serve_module, synchronize):
        benchmark.pedantic(synchronize, rounds=1)
        command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "{port}"]
        server = serve(command, health="/", timeout=120, env={"A": "b"}, cwd=".", port=port)
        server.stop()
        seen = {
            "variables": {name: os.environ.get(name) for name in os.environ["WANTED"].split()},
            "markers": [line.partition("(")[0] for line in request.config.getini("markers")],
            "fixtures": request.fixturenames,
            "serve": list(inspect.signature(serve).parameters),
            "serve_module": list(inspect.signature(serve_module).parameters),
            "server": dir(server),
        }
        pathlib.Path(os.environ["SEEN"]).write_text(json.dumps(seen))
"""


def sessions(project):
    # The JSON list holds only the selected sessions.
    listed = json.loads(project.run("nox", "--list", "--json", "-k", "not nonesuch").text)
    return {each["session"]: each["tags"] for each in listed}


def test_sessions_and_their_tags(project):
    tags = sessions(project.package(SETTINGS))

    for name, released_tags in NAMES["sessions"].items():
        assert set(released_tags) <= set(tags[name]), name


def test_built_in_backends(project):
    project.package("".join(f"[backends.{name}]\n" for name in NAMES["backends"]))

    assert {f"{name}_unit" for name in NAMES["backends"]} <= sessions(project).keys()


def test_the_namespace_gives_invoke_every_task(project):
    project.write({"tasks.py": "from cardrun.tasks import namespace"})
    listed = json.loads(project.run("invoke", "--list", "--list-format", "json").text)

    assert NAMES["tasks"].keys() <= {each["name"] for each in listed["tasks"]}


@pytest.mark.parametrize("task, words", TASK_CALLS, ids=[task for task, _ in TASK_CALLS])
def test_a_task_takes_its_options(project, task, words):
    # The settings are read after the options. Wrong ones keep the task from doing anything.
    project.write({"cardrun.toml": "no-such-setting = 1"})
    ran = project.run("cardrun", task, *words.split(), code=USAGE)

    assert "no-such-setting" in ran.text


def test_a_session_takes_every_option(released):
    # pytest gets the options that cardrun does not know, and would refuse them or narrow the run.
    words = []
    for option, value in NAMES["options"].items():
        words += [option, value.format(**released.urls)] if value else [option]
    released.nox("cuda_2cards", *words)

    result = released.result("cuda_2cards")
    assert (result["tests"]["passed"], result["partial"]) == (1, False)


@pytest.fixture(scope="module")
def witnessed(tmp_path_factory):
    """The folder with what a run wrote to GITHUB_OUTPUT, and with what its test saw."""
    folder = tmp_path_factory.mktemp("witnessed")
    project = Project(folder / "project").package(SETTINGS, {"tests/bench/test_a.py": WITNESS})
    project.run(
        *("nox", "-s", "archive", "xpu_build", "xpu_bench", "--", "8"),
        GITHUB_OUTPUT=folder / "outputs",
        SEEN=folder / "seen.json",
        WANTED=" ".join(NAMES["test-variables"]),
    )
    return folder


@pytest.fixture(scope="module")
def seen(witnessed):
    return json.loads((witnessed / "seen.json").read_text())


def test_outputs(witnessed):
    lines = (witnessed / "outputs").read_text().splitlines()

    assert set(NAMES["outputs"]) <= {line.partition("=")[0] for line in lines}


@pytest.mark.parametrize("name", NAMES["test-variables"])
def test_a_test_gets_the_variable(seen, name):
    assert seen["variables"][name] is not None
    assert re.fullmatch(NAMES["test-variables"][name], seen["variables"][name])


def test_markers_in_a_job(seen):
    assert set(NAMES["markers"]) <= set(seen["markers"])


def test_fixtures_in_a_job(seen):
    assert {*NAMES["fixtures"], *NAMES["bench-fixtures"]} <= set(seen["fixtures"])


@pytest.mark.parametrize("fixture", ["serve", "serve_module"])
def test_the_arguments_of_serve(seen, fixture):
    assert set(NAMES["serve-arguments"]) <= set(seen[fixture])


def test_the_attributes_of_a_server(seen):
    assert set(NAMES["server-attributes"]) <= set(seen["server"])


def test_markers_and_fixtures_under_plain_pytest(project):
    test = f"""
        def test(request, {", ".join(NAMES["fixtures"])}):
            known = [line.partition("(")[0] for line in request.config.getini("markers")]
            assert set({NAMES["markers"]}) <= set(known)
    """
    project.write({"test_a.py": test, "pytest.ini": ""})

    assert "1 passed" in project.run("pytest").text


@pytest.mark.parametrize("variable", VARIABLES["run"])
def test_a_variable_names_the_run(released, variable):
    released.report("--formats", "none", **{variable: RUN})

    assert released.summary["jobs"]["cuda_unit"]["status"] == "failed"


@pytest.mark.parametrize("variable", VARIABLES["pull-request"])
def test_a_variable_names_the_pull_request(released, variable):
    ran = released.nox("archive", **{variable: 7})

    assert "/store/pr/7/archives/" in ran.value("archive_url")


def test_variables_give_the_archive_and_the_wheel(released):
    urls = {"CARDRUN_ARCHIVE_URL": released.urls["archive"], "CARDRUN_WHEEL_URL": "gone.whl"}
    ran = released.nox("cuda_2cards", code=UNAVAILABLE, **urls)

    assert "gone.whl" in ran.text
    # Only the archive records changes, since the working tree is outside git.
    assert '"v1.0"' in member(
        ran.value("coverage_url").removeprefix("file://"), "cardrun-bundle.json"
    )


def test_a_variable_gives_the_state_folder(released, tmp_path):
    ran = released.nox(
        "fetch", "--archive-url", released.urls["archive"], CARDRUN_STATE_DIR=tmp_path
    )

    assert f"\n{tmp_path}/" in ran.text


def test_a_variable_names_the_exit_file(released, tmp_path):
    released.nox("fetch", code=USAGE, CARDRUN_EXIT_FILE=tmp_path / "code")

    assert (tmp_path / "code").read_text() == "2\n"


@pytest.mark.parametrize("hosts, header", [("127.0.0.1", "Bearer token"), ("a.invalid", None)])
def test_variables_give_a_token_and_its_hosts(released, web, hosts, header):
    headers = []

    def answer(handler):
        headers.append(handler.headers["Authorization"])
        handler.reply(200, released.urls["archive"].read_bytes())

    env = {"CARDRUN_HTTP_TOKEN": "token", "CARDRUN_HTTP_TOKEN_HOSTS": hosts}
    released.nox("fetch", "--archive-url", web(answer), **env)

    assert headers == [header]


def test_variables_give_the_reports_inputs(released):
    (bundle,) = released.store.glob(f"runs/{RUN}/*/cuda_2cards.1of2.tar.gz")
    released.report("--formats", "none", COVERAGE_CASES_URL=bundle)

    assert list(released.summary["jobs"]) == ["cuda_2cards.1of2"]


def test_a_variable_names_the_step_summary(released, tmp_path):
    released.report("--formats", "none", CARDRUN_RUN=RUN, GITHUB_STEP_SUMMARY=tmp_path / "steps")

    assert "test_failed" in (tmp_path / "steps").read_text().replace("\\", "")


@pytest.mark.parametrize("service", NAMES["services"])
def test_a_service_gets_a_workflow(project, service):
    project.package('unit = ["tests"]\ninstall = "./cardrun"').commit()
    project.run("cardrun", "workflow", service, "--out", "workflow.yml")

    assert "cpu_unit" in project.read("workflow.yml")


def test_the_router_gets_its_attributes_and_gives_its_keys(project):
    router = f"""
        def route(test):
            assert all(hasattr(test, name) for name in {NAMES["router-attributes"]})
            assert all(hasattr(call, name) for name in {NAMES["call-attributes"]} for call in test.calls)
            return dict.fromkeys({NAMES["router-keys"]}) | {{"cards": 4}}
    """
    files = {"routing.py": router, "tests/cases/test_a.py": "@slow\ndef test_a(): pass"}
    project.package(
        'router = "routing.py"\ncases = ["tests/cases"]\nbackends.xpu.cards = [1, 4]', files
    )

    assert '"xpu_4cards"' in project.run("cardrun", "matrix", "--json").text


def test_the_words_of_test_env_expand(project):
    words = " ".join(f"{{{word}}}" for word in NAMES["test-env-words"])
    test = "import os\ndef test(): assert '{' not in os.environ['WORDS']"
    project.package(f'unit = ["tests"]\ntest-env.WORDS = "{words}"', {"tests/test_a.py": test})
    project.nox("cpu_unit")

    assert project.junit("cpu_unit") == {"test": None}


def test_the_manual_names_the_other_variables():
    # This is the only check of CARDRUN_PUBLIC_COVERAGE_API, which must change no figure.
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))

    assert [name for name in VARIABLES["other"] if name not in manual] == []
