"""What the user is told of an image whose agent is of format 1."""

from collections.abc import Sequence

RENEW_AGENT = "Run `launcher build-push`, and give `resume` the new --image."
OLD_AGENT = (
    "The image holds an older agent, which saves only {output} and {checkpoints}, keeps three "
    "numbered saves, and sees no failure inside a pipeline."
)


def would_ignore(new_settings: Sequence[str]) -> str:
    return f"The image's agent is older, and would ignore {', '.join(new_settings)}. {RENEW_AGENT}"
