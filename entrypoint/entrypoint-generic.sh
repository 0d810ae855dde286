#!/usr/bin/env bash
# Finds a Python and replaces itself with the agent. entrypoint-self-terminate.sh runs this script,
# and deals with the cloud.
set -eu

readonly NO_AGENT=87
readonly BOOTSTRAP_HAD_NO_NETWORK=3 # an exit code of bootstrap.py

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

# give_up CAUSE MESSAGE tells entrypoint-self-terminate.sh that trying again is of no use, and why.
give_up() {
  local here
  here=$(dirname "${BASH_SOURCE[0]}")
  echo "$1" >"$here/cause"
  echo "$2" | tee "$here/why"
  exit $NO_AGENT
}

# One with pip comes first, for the case that the store lacks the agent's packages.
python_for_agent() {
  local python needs
  for needs in pip sys; do
    for python in ${own_python:+"$own_python"} python3 python /opt/conda/bin/python /usr/bin/python3; do
      if "$python" -E -c "import $needs, _ssl, sys; sys.exit(sys.version_info < (3, 9))" 2>/dev/null; then
        command -v "$python"
        return
      fi
    done
  done
  return 1
}

# Empties the pipe in which entrypoint-self-terminate.sh offers the keys into $our_keys.
take_keys() {
  local key
  our_keys=()
  while [ -n "${MAYFLY_KEYS_FD:-}" ] && IFS= read -r -d '' -u 8 key; do
    if [ -n "$key" ]; then our_keys+=("$key"); fi
  done
}

offer_keys() { exec 8< <(printf '%s\0' ${our_keys[@]+"${our_keys[@]}"}); }

# Whether the agent of this Python can be handed its keys, as a released image's cannot.
has_new_agent() { (cd "$(dirname "${BASH_SOURCE[0]}")" && "$1" -E -c 'import agent.core.handover') >/dev/null 2>&1; }

case ${MAYFLY_WORK_DIR:-/} in
  /*) ;;
  *) export MAYFLY_WORK_DIR=$PWD/$MAYFLY_WORK_DIR ;;
esac

# Vast's images keep their packages here, and their own entrypoint would have put it on PATH.
if [ -d /venv/main/bin ] && [ "${MAYFLY_PROVIDER:-}" != local ]; then export PATH=/venv/main/bin:$PATH; fi

# An older agent could not renew a pod's own key, so such a pod takes the launcher's agent.
if [ -n "${MAYFLY_BOOTSTRAP:-}" ] && [ -n "${MAYFLY_NEEDS_NEW_AGENT:-}" ] && [ -n "${MAYFLY_PYTHON:-}" ] &&
  ! has_new_agent "$MAYFLY_PYTHON"; then
  own_python=$MAYFLY_PYTHON MAYFLY_PYTHON=
fi

# A stock image: the start command has unpacked only this directory.
if [ -n "${MAYFLY_BOOTSTRAP:-}" ] && [ -z "${MAYFLY_PYTHON:-}" ]; then
  home=$(dirname "${BASH_SOURCE[0]}")/agent-$MAYFLY_AGENT_SHA256
  python=$(python_for_agent) ||
    give_up image "The image has no Python 3.9 or later. Choose one that has, or run \`launcher build-push\`."
  if [ ! -d "$home" ]; then
    take_keys
    offer_keys
    why=$("$python" -E "${home%/*}/bootstrap.py" "$home") || {
      if [ $? -eq $BOOTSTRAP_HAD_NO_NETWORK ]; then give_up network "$why"; fi
      give_up bootstrap "${why:-The bootstrap crashed.}"
    }
    offer_keys
  fi
  # With -S, none of the image's packages can get in the way of the agent's.
  cd "$home"
  exec "$python" -E -S -u -m agent "$@"
fi

python=$(find_python)
if [ -n "${MAYFLY_KEYS_FD:-}" ] && ! has_new_agent "$python"; then
  take_keys
  export PATH ${our_keys[@]+"${our_keys[@]}"}
  unset MAYFLY_KEYS_FD
fi
# With -E, and from this directory, a user's own agent.py cannot be taken for ours.
# -I would also hide a `pip install --user`.
cd "$(dirname "${BASH_SOURCE[0]}")"
exec "$python" -E -u -m agent "$@"
