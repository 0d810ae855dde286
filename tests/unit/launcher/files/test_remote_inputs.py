import pytest


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ('"https://[::1/x"', "cannot be read"),
        ('"store:absent"', "No file is under 'absent'"),
        ('"gs://bucket/x"', "cannot fetch this gs://"),
        ('"hf://no-owner"', "is not like hf://"),
        ('"http://example.invalid/x"', "Use https"),
        ('{from = "launcher.toml", unpack = true}', "not a zip or tar"),
    ],
)
def test_a_bad_input_is_refused_before_any_pod(user, data, said):
    user.write("launcher.toml", f"inputs.data = [{data}]")
    assert said in user.run("spawn", "--", "true", code=2).stderr
