"""A secret is masked however a program spells it, wherever the job's output goes."""

import base64
import html
import json
import re
import shlex
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.hidden_secrets import hide, reveal
from agent.core.masking import Masker
from agent.logs.run_log import RunLog
from agent.metrics.parsing import Parser
from agent.run.shell_watch import watch
from agent.runtime.run_warnings import Warnings
from tests.support.clock import FakeClock
from tests.support.memory_store import MemoryStore

TOKEN = "hf_QmVzdFRva2VuRXZlcjEyMzQ1"
COLOURED = f"KEY=\x1b[01;31m\x1b[K{TOKEN[:3]}\x1b[m\x1b[K{TOKEN[3:]}"
SPELLINGS = {
    "json": json.dumps,
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "json as PHP and Go write it": lambda t: (
        json.dumps(t).replace("/", "\\/").replace("<", "\\u003c")
    ),
    "json in UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "url": quote,
    "form": quote_plus,
    "url in url": lambda text: quote(quote(text, safe="")),
    "url in lower case": lambda text: re.sub("%..", lambda m: m[0].lower(), quote(text)),
    "html": html.escape,
    "xml": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "shell": shlex.quote,
    "set -x": lambda text: text.replace("'", "'\\''"),
    "printf %q": lambda text: re.sub(r"[^\w\n]", r"\\\g<0>", text),
    "csv": lambda text: text.replace('"', '""'),
}
odd_text = st.text("\"'\\/ &<>+%$é😀\t\na", max_size=6)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@settings(max_examples=20)
@given(middle=odd_text)
def test_escapes(spell, middle):
    secret = f"HEAD{middle}TAIL"
    masked = Masker([secret]).mask(f"before {spell(secret)} after")
    assert re.fullmatch(r"""before [b"'\\]*\*\*\*["'\\]* after""", masked)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("before", range(50, 53))
def test_base64_at_any_offset_and_across_lines(encode, before):
    secret = "~~~???>>>" + TOKEN
    text = encode(b"x" * before + secret.encode() + b"end").decode()
    masked = Masker([secret]).mask(text)
    assert "***" in masked
    assert len(text) - len(masked) >= len(secret) * 4 // 3 - 5


def test_hex_and_the_lines_of_a_long_secret():
    pem = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END KEY-----"
    masker = Masker([pem, TOKEN])
    assert masker.mask(TOKEN.encode().hex()) == "***"
    assert "MIIE" not in masker.mask("".join(f"[rank 0] {line}\n" for line in pem.split("\n")))


def test_other_output_keeps_its_colours_and_numbers():
    text = "\x1b[32mloss 31323334 MTIzNA\x1b[0m"
    assert Masker(["1234", TOKEN]).mask(f"{text}\n{COLOURED}") == f"{text}\nKEY=***"


@pytest.mark.parametrize("printed", [COLOURED, base64.b64encode(TOKEN.encode()).decode()])
def test_every_way_out_of_the_log(tmp_path, printed):
    clock, masker = FakeClock(), Masker([TOKEN])
    log, store = RunLog(tmp_path / "logs", masker, clock), MemoryStore(clock)
    for byte in f"{printed}\n".encode():
        log.write(bytes([byte]))
    warnings = Warnings([], masker, lambda: None)
    warnings.set("topic", printed)
    log.upload(store, "run", final=True)
    stored = store.get("logs/run/000001.log").decode()
    metric = Parser(masker)._clean(printed, 100)
    for text in (stored, log.progress, log.job_output(), *log.tail(), *warnings.sentences, metric):
        assert text.strip().removeprefix("KEY=") == "***"


@given(st.lists(st.sampled_from(["{model}", "model", "secret", "a'b$c", " ", "{", "}"])))
def test_a_hidden_secret_comes_back_exactly(words):
    secrets, text = {"A": "model", "B": "secret", "C": "a'b$c"}, "".join(words)
    for command in (text, shlex.quote(text), quote(text)):
        hidden = hide([command], secrets)
        assert hide(hidden, secrets) == hidden
        assert reveal(hidden, secrets) == [command]
        assert hidden[0].count("{model}") == command.count("{model}")
        assert not re.search("b(\\$|%24)c", hidden[0])


@pytest.mark.parametrize("secret", [TOKEN, "eyJ" + "a1B2" * 150])
def test_a_warning_that_quotes_a_command_cuts_no_secret_in_two(tmp_path, secret):
    line = f"ls /absent/{'x' * 90} {secret}\ntrue"
    argv, shell = watch("command", line, {}, (), False, tmp_path / "report")
    subprocess.run(argv, capture_output=True, check=True)
    warnings = {}
    shell.conclude(0, "", warnings.__setitem__, Masker([secret]).mask)
    (warning,) = warnings.values()
    assert "ls /absent" in warning
    assert secret[:5] not in warning
