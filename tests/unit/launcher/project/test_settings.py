"""launcher.toml, .env.runpod, and the order in which settings win."""

import re

import pytest

from agent.core.store.address import StoreAddress
from launcher.base.errors import ConfigError
from launcher.launch.planning import plan_runs
from launcher.project.schema import Duration
from launcher.providers.registry import open_project
from tests.support.canned_http import CannedHttp
from tests.support.clock import FakeClock

VOLUME = "RUNPOD_VOLUME_ID=vol1\nRUNPOD_S3_ACCESS_KEY=user_1\nRUNPOD_S3_SECRET=rps_1\n"


@pytest.fixture(autouse=True)
def _in_project(as_user):
    as_user()


def test_flag_beats_environment_beats_env_file_beats_model_beats_config(user, monkeypatch):
    def disk(model="B", **flags):
        return open_project().settings(flags, model).pod.disk

    assert disk() == 50
    user.write("launcher.toml", "pod.disk = 1\n[models.B]\ndisk = 2")
    assert (disk("A"), disk()) == (1, 2)
    user.write(".env.runpod", "MAYFLY_DISK=3")
    assert disk() == 3
    monkeypatch.setenv("MAYFLY_DISK", "4")
    assert (disk(), disk(disk=5)) == (4, 5)


def test_a_model_overrides_only_what_it_names(user):
    user.write(
        "launcher.toml",
        """
        command = "train {model}"
        env = {KEPT = "1", CHANGED = "1"}
        [models.A]
        [models.B]
        command = ["other", "--flag"]
        env = {CHANGED = true}
        limits = {max_runtime = "1h30m"}
        """,
    )
    a, b = plan_runs(open_project(), [], [], {})
    assert (a.command, a.settings.limits.max_runtime) == ("train {model}", None)
    assert (b.command, b.settings.limits.max_runtime) == (["other", "--flag"], 5400)
    assert b.settings.env == {"KEPT": "1", "CHANGED": "true"}


def test_a_config_saved_on_windows_reads_like_a_clean_one(user):
    user.write("launcher.toml", b'\xef\xbb\xbfsetup = """\r\na\r\nb"""\r\n[Pod]\r\nGPU = 4090\r\n')
    assert (open_project().config.setup, open_project().config.pod.gpu) == ("a\nb", ["4090"])


@pytest.mark.parametrize(
    "saved",
    [
        VOLUME + "RUNPOD_S3_REGION=eu-ro-1",
        VOLUME + "RUNPOD_S3_ENDPOINT=s3api-eu-ro-1.runpod.io/",
        "\ufeff" + (VOLUME + "RUNPOD_S3_REGION=EU-RO-1\n").replace("\n", "\r\n"),
        "# keys\n\nexport RUNPOD_VOLUME_ID = 'vol1'\nRUNPOD_S3_ACCESS_KEY=\" user_1 \" # mine\n"
        "  runpod_s3_secret=rps_1  \nRUNPOD_S3_REGION=EU-RO-1\nRUNPOD_S3_ENDPOINT=\n",
    ],
)
def test_an_env_file_as_people_save_it(user, saved):
    user.write(".env.runpod", saved.encode())
    assert open_project().address == StoreAddress(
        "s3://vol1",
        "https://s3api-eu-ro-1.runpod.io",
        "EU-RO-1",
        "user_1",
        "rps_1",
        "",
        b"$&+,".hex(),
    )


def test_the_endpoint_is_derived_from_the_volume(user, monkeypatch):
    user.write(".env.runpod", VOLUME + "RUNPOD_API_KEY=rpa_1\n")
    CannedHttp(monkeypatch, FakeClock()).body = {"id": "vol1", "dataCenter": "EU-RO-1"}
    assert open_project().address.endpoint == "https://s3api-eu-ro-1.runpod.io"


def test_an_aws_profile_serves_an_s3_store(user):
    (user.home / ".aws").mkdir()
    keys = "[default]\naws_access_key_id = id\naws_secret_access_key = secret\n"
    (user.home / ".aws/credentials").write_text(keys)
    assert open_project(store="s3://b//p/").address == StoreAddress(
        "s3://b/p", "", "", "id", "secret"
    )


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("launcher.toml", "\n[limits]\nmax_runtme = 1", "line 3: unknown key 'max_runtme' in"),
        ("launcher.toml", "comand = 'x'", "Did you mean command?"),
        ("launcher.toml", "gpu = 'A40'", "It belongs in [pod]"),
        ("launcher.toml", "[pod]\ncommand = 'x'", "at the top of the file"),
        ("launcher.toml", "pod.provider = 'aws'", "Use one of: runpod"),
        ("launcher.toml", "models.A.provider = 'aws'", "[models.A]: pod.provider"),
        ("launcher.toml", "pod.disk = 'big'", "pod.disk"),
        ("launcher.toml", "models.B.disk = 0", "[models.B]: pod.disk"),
        ("launcher.toml", "setup = ['echo a', 'echo b']", "a line each"),
        (".env.runpod", VOLUME + "RUNPOD_S3_REGION=EU RO 1", "like EU-RO-1"),
        ("launcher.toml", "name =\u00a0'x'", "Retype the no-break space"),
        ("launcher.toml", "pod = 3", "`pod` is a table. Write [pod]"),
        ("launcher.toml", "limits.max_runtime = 'soon'", "not a duration"),
        ("launcher.toml", "limits.max_runtime = 0", "more than zero"),
        ("launcher.toml", "name = “x”", "line 1"),
        ("launcher.toml", "name = 'x'".encode("utf-16"), "Save it again as UTF-8"),
        ("launcher.toml", "store = 'gs://x'", "neither s3://"),
        ("launcher.toml", "store = '.'", "a directory of its own"),
        ("launcher.toml", "store = 's3://b'", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("launcher.toml", "env.RUNPOD_API_KEY = 'rps_1'", "Use `secrets`"),
        ("launcher.toml", "secrets = ['RUNPOD_API_KEY']", "another name"),
        ("launcher.toml", "[models.a]", "same letter case"),
        (".env.runpod", "A=1\n\nRUNPOD_S3_SECRET: rps_1", "line 3"),
        (
            ".env.runpod",
            "RUNPOD_VOLUME_ID=v",
            "RUNPOD_S3_ACCESS_KEY, RUNPOD_S3_SECRET, RUNPOD_S3_E",
        ),
        (
            ".env.runpod",
            VOLUME.replace("rps_1", "“rps_1”") + "RUNPOD_S3_REGION=x",
            "Paste it again",
        ),
        (
            ".env.runpod",
            VOLUME + "RUNPOD_S3_REGION=US-KS-2\nRUNPOD_S3_ENDPOINT=https://s3api-eu-ro-1.runpod.io",
            "is in EU-RO-1",
        ),
    ],
)
def test_a_mistake_is_named_without_showing_a_key(user, file, content, said):
    user.write(file, content)
    with pytest.raises(ConfigError, match=re.escape(said)) as raised:
        plan_runs(open_project(), ["A"], ["true"], {})
    assert "rps_1" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("90", 90), ("1.5h", 5400), (" 6H ", 21600), ("2 days", 172800)],
)
def test_durations(written, seconds):
    assert Duration.parse(written) == seconds


@pytest.mark.parametrize("written", ["", "-5m", "1:30", "inf", "nan", True, "400d"])
def test_what_is_no_duration(written):
    with pytest.raises(ValueError, match="is not"):
        Duration.parse(written)
