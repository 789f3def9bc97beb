from cardrun.services.detect import detect_run

AZURE_PULL_REQUEST = {
    "TF_BUILD": "True",
    "BUILD_BUILDID": "7",
    "SYSTEM_PULLREQUEST_TARGETBRANCH": "refs/heads/dev",
}


def test_the_services_variables_give_the_run_and_its_target():
    run = detect_run(AZURE_PULL_REQUEST)

    assert run.service.name == "azure"
    assert run.id == "7"
    assert run.target == "dev"


def test_our_variable_wins_over_the_services_run_id():
    assert detect_run(AZURE_PULL_REQUEST | {"CARDRUN_RUN": "mine"}).id == "mine"


def test_an_empty_target_is_no_target():
    assert detect_run({"GITHUB_BASE_REF": ""}).target is None
