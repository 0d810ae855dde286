import pytest

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 5000000\n"


@pytest.mark.parametrize(
    ("config", "command"),
    [
        ("", "python other.py --init models/base.pt"),
        ("", "python train.py"),
        ('inputs.data = ["models"]', "python other.py"),
    ],
)
def test_an_lfs_pointer_that_the_job_uses_is_named_before_renting(user, config, command):
    user.write("models/base.pt", POINTER)
    user.write("train.py", "torch.load(MODELS / 'base.pt')")
    user.write("launcher.toml", config)
    said = user.run("spawn", "--", command, code=2).stderr
    assert "models/base.pt: only a Git LFS pointer" in said
    assert "git lfs pull" in said
    assert user.json("status") == []


def test_one_that_nothing_names_is_a_warning_until_it_is_excluded(user):
    user.write("base.pt", POINTER)
    command = ("spawn", "--dry-run", "--", "python train.py --save database.pt")
    assert "Warning: base.pt: only a Git LFS pointer" in user.run(*command).stderr
    user.write("launcher.toml", 'exclude = ["base.pt"]')
    assert "LFS" not in user.run(*command).stderr
