"""What the launcher must know of the inside of a pod."""

BIN = ".mayfly/bin"  # inside the project directory
# What the agent keeps beside the project's copy.
OWN_NAMES = (
    *("project", "output", "checkpoints", "metrics.jsonl", "logs", "log-numbering", "transfers"),
    *("baseline", "shell-report", "unsaved", "outcome.json", "ballast", "owns-job-root", "ssh"),
    *("setup-warnings", "project-note", "set-aside", "gpu-alert-sent"),
)
SSH_RUN_VARIABLE = "MAYFLY_SSH_RUN"  # an SSH client names the run of a shared pod in it
SSHD_INSTALL_S = 300  # how long the agent may take to install an sshd
