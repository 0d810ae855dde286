"""Recognises, in a script's text, how it is told to go on from a save."""

import re

_FLAG = r"resume(?:[-_](?:from(?:[-_](?:checkpoint|ckpt))?|path|checkpoint|ckpt))?|ckpt[-_]path"
_DECLARED = re.compile(rf"""(?:add_argument|option)\([^()]*?["'](--(?:{_FLAG}))["']([^)]*)""")
_ADVICE = {
    r"\bTrainer\b[\s\S]*\.train\(": "pass a flag to trainer.train(resume_from_checkpoint=...)",
    r"lightning[\s\S]*\.fit\(": "pass a flag to trainer.fit(ckpt_path=...)",
}


def resume_args_for(source: str) -> tuple[str | None, str]:
    """`resume_args`; or else, for a trainer that is known, what the script lacks."""
    if flag := _DECLARED.search(source):
        if re.search(r"store_true|BooleanOptionalAction|is_flag", flag[2]):
            return flag[1], ""
        return (
            f"{flag[1]} {'1' if re.search(r'type *= *(bool|int)', flag[2]) else '{last_save}'}",
            "",
        )
    if "configurator.py" in source and re.search(r"(?m)^init_from *=", source):  # nanoGPT
        return "--init_from=resume", ""
    if re.search(r"HfArgumentParser|TrlParser", source) and "resume_from_checkpoint" in source:
        return "--resume_from_checkpoint {last_save}", ""
    if "LightningCLI(" in source and "run=False" not in source:
        return "--ckpt_path {last_save}", ""
    if "@hydra.main" in source and re.search(r"""cfg(\.get\(["']|\.)ckpt_path""", source):
        return """"ckpt_path='{last_save}'\"""", ""  # quoted for Hydra, as such names hold a =
    if re.search(r"resume_from_checkpoint|ckpt_path", source):  # it looks by itself
        return None, ""
    lacks = (advice for sign, advice in _ADVICE.items() if re.search(sign, source))
    return None, next((f"{advice}; name that flag in `resume_args`" for advice in lacks), "")
