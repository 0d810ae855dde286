#!/usr/bin/env bash
# Becomes the agent. Knows nothing of providers; entrypoint-self-terminate.sh wraps it.
set -eu

find_python() {
  local launcher
  if [ -n "${MAYFLY_PYTHON:-}" ]; then
    echo "$MAYFLY_PYTHON"
  elif launcher=$(command -v launcher) && launcher=$(readlink -f "$launcher") &&
    [ -x "${launcher%/*}/python" ]; then
    echo "${launcher%/*}/python"
  else
    echo python3
  fi
}

python=$(find_python)
case ${MAYFLY_WORK_DIR:-/} in
  /*) ;;
  *) export MAYFLY_WORK_DIR=$PWD/$MAYFLY_WORK_DIR ;;
esac

# With -E, and from this directory, a user's own agent.py cannot be taken for ours.
# -I would also hide a `pip install --user`.
cd "$(dirname "${BASH_SOURCE[0]}")"
exec "$python" -E -u -m agent "$@"
