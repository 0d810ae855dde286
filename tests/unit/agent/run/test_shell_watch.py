"""Success is success: each line runs in a real bash, and is held against the same line bare."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from agent.core.placeholders import PLACEHOLDERS
from agent.run.shell_watch import watch, without_watch

PROGRAMS = {
    "ok": 'echo "ok $*"',
    "bad": 'echo "bad $*" >&2; exit "${1:-3}"',
    "python": f'exec {sys.executable} -S "$@"',
}
TALKS = "python -uc 'for n in range(10**6): print(n)'"


class Ended(NamedTuple):
    code: int
    printed: str
    warnings: list


@pytest.fixture
def run(tmp_path):
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"} | dict.fromkeys(
        PLACEHOLDERS.values(), "x"
    )

    def run(command, step="command", strict=False, bare=False):
        argv, shell = watch(step, command, env, (), strict, tmp_path / "a 'report")
        if bare:
            argv, shell = [*argv[:2], command], None
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(argv, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, **output)
        code, warnings = done.returncode, []
        if shell:
            code = shell.conclude(code, done.stdout, lambda _, sentence: warnings.append(sentence))
        return Ended(code, done.stdout, warnings)

    return run


@pytest.mark.parametrize(
    "line",
    [
        "bad; echo $?",
        "bad 4 | cat; echo $? ${PIPESTATUS[@]}",
        "bad | cat\nexit ${PIPESTATUS[0]}",
        "bad; echo ${PIPESTATUS[@]}; (exit 2) | (exit 5); echo ${PIPESTATUS[@]} $?",
        "mkdir -p a/b; cd $_; basename $PWD",
        "bad 1 last; echo $_",
        "echo $0 $# $- $LINENO\necho $LINENO",
        "set -- a 'b c'; ok; echo $2",
        "set -e; ok; bad; ok never",
        "set -eu; ok | cat; bad || ok; echo $unset",
        "set -euo pipefail; bad | cat; ok never",
        "set -o pipefail; yes | head -1",
        "set -o pipefail; ok | grep nothing",
        "set -x; ok; bad; ok again",
        "set -ex\nok\nbad 5",
        "set -a; A=1; bad; bad | cat; env | cut -d= -f1 | sort",
        "set -f; IFS=,; bad | cat; echo * a,b",
        "set -C; bad | cat; ok >| file; cat file",
        "set -ET; f() { bad | cat; (bad); ok; }; f; echo $(bad; ok)",
        "shopt -s extglob nocasematch\nbad | cat; echo @(ok|bad)",
        "[[ ab =~ a(b) ]]; bad | cat; echo ${BASH_REMATCH[1]}",
        "read a <<< 'x y'; bad | cat; echo $a; read <<< z; bad | cat; echo $REPLY",
        "n=1 codes=2 rule=3 text=4; bad | cat; echo $n $codes $rule $text",
        "cat <<EOF\nit's | a; $((1 + 1)) &\nEOF\nok",
        "ok; cat <<-'EOF'\n\t$a\n\tEOF",
        "ok; cat <<EOF\nnever closed",
        "cat <<A <<B | cat\none\nA\ntwo\nB",
        "ok; echo $((1 << 2))",
        "ok; exec bad 6",
        "exec > file 2>&1; bad; ok",
        "exec > >(cat); echo one; exec >&-; wait",
        "exec 3>&1 2>&-; bad | cat; echo x >&3",
        "ok; exit",
        "bad; exit",
        "ok\nexit 7\nok",
        "trap 'echo bye $? >&2' EXIT; ok; bad 2",
        "trap 'echo err $?' ERR; bad 2; ok; bad 4",
        "trap 'echo term; exit 9' TERM; kill $$; ok",
        "ok; kill $$; ok never",
        "trap 'echo next' DEBUG; ok; exit",
        "bad || ok; ok && bad || ok",
        "bad || exit; ok",
        "if bad; then ok 1; elif bad | grep x; then ok 2; else ok 3; fi",
        "if bad | cat; then :; fi; ! bad | grep x",
        "for n in 1 2; do ok $n; done; while bad; do :; done",
        "case b in a|b) ok 1;; *) ok 2;; esac",
        "ok; [ -e nothing ] && ok",
        "ok # a comment; with | all & that\n# it's the last",
        "ok a \\\n b; ok c",
        "cd /; pwd; cd nowhere && ok",
        "ok > a & ok > b & wait; cat a b",
        "bad & wait $!; echo $?",
        "bad & wait; echo $?",
        "sleep 9 & kill $!; wait",
        "f() { ok; return 4; }; f; echo $?; f",
        "echo 'bad; ok' > lib; . ./lib; eval 'bad; ok'",
        "ok; no_such_program; ./nothing",
        "ok | cat |",
        "ok; ok &&",
        "ok\nif then",
        "ok; echo 'open",
        "echo $'a\\'b;' `ok | cat` ${none:-a|b}; ok",
        "yes | head -1 && ok",
    ],
)
def test_a_line_does_and_prints_what_it_would_bare(run, line):
    assert run(line)[:2] == run(line, bare=True)[:2]


@pytest.mark.parametrize("step", ["command", "setup"])
@pytest.mark.parametrize(
    "line",
    [
        "bad | tee log",
        "bad 2>&1 | tee log",
        "bad |& tee -a log",
        "bad 2>&1|tee log;",
        "bad >&2 3 | tee log # it's kept\n\n",
        "bad | cat | tee log > /dev/null",
        "bad | grep nothing",
        "bad | head -5",
        "bad | tail -1",
        "A=1 bad \\\n  3 x |\n  tee log",
        "cd . && bad | tee log",
        "ok; ok | tee log; bad | tee log",
        "bad | tee log || true; bad 3 again | tee log",
        "bad | tee log || exit 1",
        "time bad | tee log",
        "{ ok; bad; } 2>&1 | tee log",
        "(cd . && bad) | tee log",
        "(bad) | (cat)",
        "for n in 1 2; do bad; done | tee log",
        "for n in 0 3; do bad $n | tee log; done",
        "if ok; then bad | tee log; fi",
        "case a in\n a|b) bad | tee log ;;\nesac",
        "{ bad | tee log; } > file",
        'bad | while read -r line; do echo "$line"; done',
        "f() { bad; }\nf | tee log",
        "cat /dev/null | bad | tee log",
        "ok | bad",
        "python - <<EOF | tee log\n# it's\nraise SystemExit(3)\nEOF",
        "python -c '\nimport sys\nsys.exit(3)\n' | tee log",
        'bad 3 "$(ok | cat)" `ok` {output} | tee "$PWD/a log"',
        "echo Broken pipe; bad | tee log",
        "trap ok EXIT; bad | tee log",
        ["bash", "-c", "bad | tee log"],
        ["env", "A=1", "/bin/bash", "--norc", "-u", "-c", "bad $1 | tee log", "name", "3"],
    ],
)
def test_the_last_pipeline_fails_with_the_program_that_does_the_work(run, line, step):
    ended = run(line, step)
    assert (ended.code, ended.warnings) == (3, [])


def test_a_trainer_whose_workers_speak_of_a_broken_pipe_has_still_failed(run):
    assert run("python -c 'raise BrokenPipeError' 2>&1 | tee log").code == 1


def test_a_filter_that_takes_the_job_down_with_it_fails_the_run(run):
    assert run(f"{TALKS} | grep --no-such-flag").code == 2
    assert run(f"{TALKS} | no_such_filter").code == 127


@pytest.mark.parametrize(
    ("step", "strict"), [("command", False), ("command", True), ("setup", False)]
)
@pytest.mark.parametrize(
    "line",
    [
        "yes | head -1",
        "yes | ok; ok",
        "yes | cat | head -1; ok",
        f"{TALKS} | head -1",
        f"{TALKS} 2>&1 | head -n 3",
        f"{TALKS} | grep -m1 5; ok",
        f"{TALKS} | sed 2q",
        "bad || ok\nok",
        "bad ||\n  ok\nok",
        "bad && ok || ok; ok",
        "bad | tee log || true",
        "bad | tee log || :\nok | cat",
        "bad | grep x || ok; ok",
        "{ bad; bad | cat; } || true; ok",
        "if bad; then ok; fi; ok",
        "if\n  bad | cat\nthen ok; fi",
        "if ! bad | grep x; then ok | cat; fi",
        "! bad; ok",
        "until [ -e made ]; do touch made; done; ok",
        "ok > f; while read -r a; do ok; done < f",
        "[ -e nothing ] && ok; test -e nothing && ok; [[ a == b || b == c ]] && ok; ok",
        "command -v nothing > /dev/null && ok\nok",
        "ok | grep -q nothing && ok\nok",
        "((0)) && ok; ok",
        "bad || true; ok && ok | cat",
        "ok & ok & wait",
        "sleep 9 & ok; kill $!; wait",
    ],
)
def test_a_broken_pipe_or_a_failure_that_the_line_deals_with_is_none(run, line, step, strict):
    ended = run(line, step, strict)
    assert (ended.code, ended.warnings) == (0, [])


PASSED_OVER = [
    ("bad\nok after", [(1, "`bad`", 3)]),
    ("ok\n\n# why\nbad 4; ok after", [(4, "`bad 4`", 4)]),
    ("bad 1 a\nbad 1 b\nok after", [(1, "`bad 1 a`", 1), (2, "`bad 1 b`", 1)]),
    ("for n in 1 2 3; do bad; done; ok after", [(1, "`bad`", 3)]),
    ("bad | tee log\nok after", [(1, "`bad`", 3)]),
    ("bad | tee log && ok after", [(1, "`bad`", 3)]),
    ("bad 3 a | tee log; bad 3 b | tee log; ok after", [(1, "`bad 3 a`", 3), (1, "`bad 3 b`", 3)]),
    ("bad | tee log || true\nbad | tee log\nok after", [(2, "`bad`", 3)]),
    ("bad\nok after | tee log", [(1, "`bad`", 3)]),
    ("bad\n(ok after)", [(1, "`bad`", 3)]),
    ("ok\n(cd . && bad)\nok after", [(2, "`( cd . && bad )`", 3)]),
    ("ok && (bad); ok after", [(1, "`( bad )`", 3)]),
    ("cd nowhere && ok\nok after", [(1, "`cd nowhere`", 1)]),
    ("bad && ok\nok after", [(1, "`bad`", 3)]),
    ("ok && bad\nok after", [(1, "`bad`", 3)]),
    ("if ok; then\n  bad\nfi\nok after", [(2, "`bad`", 3)]),
    ("f() { bad; }\nf\nok after", [(2, "`bad`", 3)]),
    ("A=$(bad); ok after", [(1, "`A=$(bad)`", 3)]),
    ("cat <<EOF\nit's\nEOF\nbad | cat\nok after", [(4, "`bad`", 3)]),
    ("bad; echo after $?; exit 0", [(1, "`bad`", 3)]),
    ("bad; exec ok after", [(1, "`bad`", 3)]),
    ("ok | grep nothing; ok after", [(1, "`grep nothing`", 1)]),
    ("ok | grep nothing | cat; ok after", [(1, "`grep nothing`", 1)]),
    ("ok &\nbad &\nwait\nok after", [(2, "a job in the background", 3)]),
    (["bash", "-c", "bad; ok after"], [(1, "`bad`", 3)]),
]


@pytest.mark.parametrize(("line", "failures"), PASSED_OVER)
def test_an_earlier_failure_is_a_warning_with_its_line_and_code(run, line, failures):
    ended = run(line)
    assert (ended.code, "after" in ended.printed) == (0, True)
    assert len(ended.warnings) == len(failures), ended.warnings
    for warning, (number, what, code) in zip(ended.warnings, failures, strict=True):
        assert warning.startswith(f"Line {number} of the command: {what} exited with code {code}")


@pytest.mark.parametrize(("line", "failures"), PASSED_OVER)
def test_under_strict_it_is_a_stop(run, line, failures):
    ended = run(line, strict=True)
    assert (ended.code, ended.warnings) == (failures[0][2], [])
    assert "after" not in ended.printed


@pytest.mark.parametrize(
    ("filter_", "code"),
    [
        ("grep nothing", 1),
        ("stdbuf -oL grep nothing | tee log", 1),
        ("tee nowhere/log", 1),
        ("awk 'END { exit 4 }'", 4),
        ("sh -c 'cat; exit 4'", 4),
    ],
)
def test_a_filters_failure_is_a_warning_or_under_strict_a_failure(run, filter_, code):
    lax, strict = (run(f"ok | {filter_}", strict=strict) for strict in (False, True))
    assert (lax.code, strict.code, strict.warnings) == (0, code, [])
    (warning,) = lax.warnings
    assert f"`{filter_.partition(' | ')[0]}` exited with code {code}" in warning


def test_a_check_at_the_end_of_a_pipeline_still_decides(run):
    assert run("ok | grep -q nothing").code == 1


def test_a_failed_run_is_warned_only_of_the_failures_before_its_own(run):
    ended = run("bad 3 first\nbad 3 second")
    assert (ended.code, len(ended.warnings)) == (3, 1)
    assert "bad 3 first" in ended.warnings[0]


def test_setup_stops_at_a_pipelines_first_program_and_runs_its_exit_trap(run):
    ended = run("trap 'echo tidied >&2' EXIT\nbad | tee log\nok after", "setup")
    assert ended == (3, "bad \ntidied\n", [])


def test_set_plus_e_lets_a_strict_line_go_on(run):
    ended = run("set +e\nbad | tee log\nbad 4\nok", strict=True)
    assert (ended.code, len(ended.warnings)) == (0, 2)


def test_a_loop_of_failures_does_not_hide_the_last_pipeline(run):
    ended = run("for n in {1..1100}; do let 0; done; bad | tee log")
    assert (ended.code, len(ended.warnings)) == (3, 1)


def test_a_process_is_named_without_the_watch(tmp_path):
    argv, _ = watch("command", "a | b; c", {}, (), False, tmp_path / "report")
    assert without_watch(" ".join(argv)) == f"{argv[0]} -c a | b; c"
