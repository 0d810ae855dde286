"""The pure parts."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.clouds import termination
from agent.clouds.termination import Answer, Rung
from agent.core import codec
from agent.core.masking import Masker
from agent.core.placeholders import PLACEHOLDERS, to_argv
from agent.core.records.run import Control
from agent.runtime.stop import Stop
from launcher.base.errors import ConfigError
from launcher.providers.gpu_names import GpuType, match_gpus
from tests.support.runpod_stand_in import GPUS

CATALOGUE = [GpuType(gpu["id"], gpu["name"], gpu["memory"]) for gpu in GPUS]


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("a40", ["A40"]),
        ("A6000", ["RTX A6000"]),
        ("a100", ["A100 PCIe", "A100 SXM"]),
        ("A100-SXM", ["A100 SXM"]),
        ("h100 80 GB", ["H100 SXM", "H100 PCIe"]),
        ("rtx4090", ["RTX 4090"]),
        ("RTX_4090", ["RTX 4090"]),
        ("3090", ["RTX 3090"]),
        ("3090ti", ["RTX 3090 Ti"]),
        ("l4", ["L4"]),
        ("6000ada", ["RTX 6000 Ada"]),
        ("nvidia h100 80gb hbm3", ["H100 SXM"]),
    ],
)
def test_gpu_short_names(wanted, names):
    assert [gpu.name for gpu in match_gpus(wanted, CATALOGUE)] == names


@pytest.mark.parametrize("wanted", ["A10", "L40", "rtx", "nvidia", ""])
def test_a_name_never_rents_another_gpu(wanted):
    with pytest.raises(ConfigError, match="No GPU is called"):
        match_gpus(wanted, CATALOGUE)


@settings(max_examples=60)
@given(st.text("ab '\"\\$`(){};&|*#~!é\n-", min_size=1).filter(lambda s: not s.endswith("\n")))
def test_a_value_reaches_the_command_as_it_is(value):
    line = """# it's {model}
    printf '%s\\0' {model} "a {model}" 'b {model}' "$(printf %s {model})" '{other}' "${model}" """
    env = dict.fromkeys(PLACEHOLDERS.values(), value) | {"model": "shell"}
    printed = subprocess.check_output(to_argv(line, env), env=env).decode()
    assert printed.split("\0") == [value, f"a {value}", f"b {value}", value, "{other}", "shell", ""]
    assert to_argv(["x", "--m={model}"], env) == ["x", f"--m={value}"]


@given(st.lists(st.text("abc", min_size=4, max_size=6), max_size=3), st.lists(st.text("abc\n")))
def test_masking_does_not_depend_on_how_the_stream_is_split(secrets, reads):
    masker = Masker(secrets)
    masked = (b"".join(masker.feed(read.encode()) for read in reads) + masker.flush()).decode()
    assert masked == masker.mask("".join(reads))
    assert not any(secret in masked for secret in secrets)


def test_a_rung_that_is_accepted_and_has_no_effect_is_climbed_past(monkeypatch):
    monkeypatch.setattr(termination, "WAIT_AFTER_ACCEPTED_S", 0)
    asked, stop = [], Stop()

    def rung(name):
        def ask():
            asked.append(name)
            stop.signalled = name == "works"
            return Answer.ACCEPTED

        return Rung(name, ask)

    termination.climb([rung("ignored"), rung("works"), rung("needless")], stop)
    assert asked == ["ignored", "ignored", "works"]


def test_a_record_may_have_fields_that_this_version_does_not_know():
    assert codec.decode(b'{"format": 1, "cancel": true, "new": 1}', Control, "key").cancel
