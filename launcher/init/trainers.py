"""Recognises, in a script's text, how it is told to go on from a save."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

LAST_SAVE = "{last_save}"

_RESUME_FLAG = re.compile(
    r"--(auto[-_])?resume([-_]from)?([-_](checkpoint|ckpt))?([-_](path|file|training))?"
)
# The variable that a trainer is given as the save to load.
_LOADED = re.compile(
    r"(?:\.train\((?:.*resume_from_checkpoint=)?|\.fit\(.*ckpt_path=|\.load_state\()"
    r"(?:\w+\.)?(\w+)(?:[,)]| or None| if )"
)
_LACKS = {
    r"Trainer\b[\s\S]*\.train\(": "trainer.train(resume_from_checkpoint=...)",
    r"lightning[\s\S]*\.fit\(": "trainer.fit(ckpt_path=...)",
    r"accelerate[\s\S]*\.save_state\(": "accelerator.load_state(...)",
}
_NUMBERING = (
    "Set accelerator.project_configuration.iteration after load_state, or a resumed run stops at "
    "its first save, since checkpoint_0 exists."
)


class Resuming(NamedTuple):
    args: str | None = None
    to_do: str = ""


class _Flag(NamedTuple):
    name: str
    variable: str
    value: str | None  # what it takes in order to resume: "" for nothing, None if that is unclear


def resuming_of(source: str) -> Resuming:
    try:
        with warnings.catch_warnings(action="ignore"):  # of the script's own escapes
            tree = ast.parse(source)
        code = ast.unparse(tree)  # with no comments, and each call on one line
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Resuming()
    found = _by_own_flags(list(_flags(tree)), code) or _by_framework(code)
    numbers_restart = not re.search(r"total_limit=|\biteration ?=", code)
    if "automatic_checkpoint_naming=True" in code and numbers_restart:
        return found._replace(to_do=f"{found.to_do} {_NUMBERING}".strip())
    return found


def _by_own_flags(flags: list[_Flag], code: str) -> Resuming | None:
    """Looks at the script's flags. --ckpt_path alone is no proof: it may say where to write."""
    loaded = _LOADED.findall(code)
    fitting = [flag for flag in flags if flag.variable in loaded]
    fitting += [flag for flag in flags if _RESUME_FLAG.fullmatch(flag.name)]
    # Some scripts have a switch and a path, and need both.
    switch = next((flag for flag in fitting if flag.value not in (None, LAST_SAVE)), None)
    path = next((flag for flag in fitting if flag.value == LAST_SAVE), None)
    if switch or path:
        return Resuming(" ".join(f"{f.name} {f.value}".strip() for f in (switch, path) if f))
    if fitting:
        return Resuming(
            to_do=f"For `resume`, put {fitting[0].name} and its value in `resume_args`."
        )
    return None


def _by_framework(code: str) -> Resuming:
    if "configurator.py" in code and re.search(r"(?m)^init_from =", code):  # nanoGPT
        return Resuming("--init_from=resume")
    if re.search(r"HfArgumentParser|TrlParser", code) and ".resume_from_checkpoint" in code:
        return Resuming(f"--resume_from_checkpoint {LAST_SAVE}")
    if "LightningCLI(" in code and "run=False" not in code:
        return Resuming(f"--ckpt_path {LAST_SAVE}")
    if "@hydra.main" in code and re.search(r"\.fit\(.*ckpt_path=cfg\.(get\(')?ckpt_path", code):
        # Quoted for Hydra, as such names hold a =. With ++ the config need not have the key.
        return Resuming(f"\"++ckpt_path='{LAST_SAVE}'\"")
    if re.search(r"resume_from_checkpoint=|\.fit\(.*ckpt_path=|\.load_state\(", code):
        return Resuming()  # the script finds its own save
    for sign, call in _LACKS.items():
        if re.search(sign, code):
            return Resuming(
                to_do=f"For `resume`, pass a flag to {call}, and name that flag in `resume_args`."
            )
    return Resuming()


def _flags(tree: ast.AST) -> Iterator[_Flag]:
    """Those declared with argparse or click."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if getattr(call.func, "attr", None) not in ("add_argument", "option"):
            continue
        words = [str(word.value) for word in call.args if isinstance(word, ast.Constant)]
        options = {option.arg or "": ast.unparse(option.value) for option in call.keywords}
        for word in words:
            if found := re.fullmatch(r"--([A-Za-z][\w-]*)( ?/.+)?", word):
                variable = options.get("dest", found[1]).strip("'").replace("-", "_")
                yield _Flag(f"--{found[1]}", variable, "" if found[2] else _value_for(options))


def _value_for(options: dict[str, str]) -> str | None:
    action, kind = options.get("action", "'store'"), options.get("type", "str")
    if re.search(r"store_(true|const)|BooleanOptional", action) or options.get("is_flag") == "True":
        return ""
    if action != "'store'":
        return None
    if re.fullmatch(r"[\[(]0, 1[])]", options.get("choices", "")):
        return "1"
    is_off_by_default = options.get("default") == "False" and "nargs" not in options
    if "bool" in kind.lower() or (is_off_by_default and kind != "str"):
        return "True"
    # A number may be an epoch, and a choice anything.
    return LAST_SAVE if re.search(r"(?i)^str$|path", kind) and "choices" not in options else None
