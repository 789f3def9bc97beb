import pytest

pytestmark = pytest.mark.slow


def test_a_variable_of_env_that_set_gives_has_that_option_as_its_source(project):
    project.package('env = { A = "file", B = "file" }')

    text = project.run("cardrun", "config", "cpu_unit", '--set=env={A="b"}').text

    rows = {" ".join(line.split()) for line in text.splitlines()}
    assert rows >= {'env.A --set env "b"', 'env.B top level "file"'}
