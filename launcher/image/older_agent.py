"""What the user is told of an image whose agent is of format 1."""

OLD_AGENT = (
    "The image holds an older agent, which saves only {output} and {checkpoints}, keeps three "
    "numbered saves, and sees no failure inside a pipeline."
)
