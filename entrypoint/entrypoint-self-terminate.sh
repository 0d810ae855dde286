#!/usr/bin/env bash
# The last line of defence: runs the agent, and ends the pod when the agent did not.
# It needs only bash and curl, and on a rented pod it never exits by itself, because the
# provider would start the container again and go on billing.
set -u

readonly AGENT_DONE=86
readonly ROUNDS_BEFORE_STOP=6
readonly REFUSALS_BEFORE_LOSS=3
here=$(dirname "${BASH_SOURCE[0]}")
api=${MAYFLY_RUNPOD_API:-https://api.runpod.io}
api=${api%/}
pod=${RUNPOD_POD_ID:-}
provider=${MAYFLY_PROVIDER:-${pod:+runpod}}
child=
signalled=

say() { echo "[mayfly] entrypoint: $*"; }

# shellcheck disable=SC2317,SC2329 # called by the traps
forward() {
  signalled=1 trapped=1
  if [ -n "$child" ]; then kill -s "$1" "$child" 2>/dev/null; fi
}
trap 'forward TERM' TERM INT
trap 'forward HUP' HUP
trap : PIPE

# Runs a command to its end while passing signals on: a trap makes `wait` return early.
supervise() {
  local code
  "$@" &
  child=$!
  trapped=1
  while [ -n "$trapped" ]; do
    trapped=
    wait "$child"
    code=$?
  done
  child=
  return "$code"
}

# call KEY METHOD PATH [BODY]. The key goes through stdin, where `ps` does not show it.
call() {
  local reply status
  if [ -z "$1" ]; then return 1; fi
  reply=$(printf 'header = "Authorization: Bearer %s"\n' "$1" |
    curl --silent --config - --max-time 15 --user-agent mayfly-entrypoint --request "$2" \
      --header 'Content-Type: application/json' ${4:+--data "$4"} \
      --write-out '\n%{http_code}' "$api$3")
  status=${reply##*$'\n'}
  say "$2 $3: ${status:-no answer}"
  case $status in
    2??) [[ $3 != /graphql || $reply != *'"errors"'* ]] ;;
    '' | 000 | 408 | 409 | 429 | 5??) outage=1 && return 1 ;;
    *) return 1 ;;
  esac
}

with_each_key() { call "${RUNPOD_API_KEY:-}" "$@" || call "${MAYFLY_ACCOUNT_KEY:-}" "$@"; }

graphql() {
  with_each_key POST /graphql \
    "{\"query\": \"mutation(\$id: String!) { $1(input: {podId: \$id}) ${2:-} }\", \"variables\": {\"id\": \"$pod\"}}"
}

runpodctl_pod() {
  command -v runpodctl >/dev/null &&
    RUNPOD_GRAPHQL_URL=$api/graphql timeout 15 runpodctl "$1" pod "$pod" >/dev/null 2>&1
}

stop_action() { with_each_key POST "/v2/pods/$pod/action" '{"action": "stop"}'; }

holds_unsaved_results() {
  [ -n "${MAYFLY_KEEPS_DISK:-}" ] && [ -e "${MAYFLY_WORK_DIR:-/mayfly}/${MAYFLY_RUN_ID:-}/unsaved" ]
}

# Succeeds when a request was accepted. After one that had no effect, every rung is tried.
climb() {
  local rung accepted=1
  outage=
  for rung in "$@"; do
    if case $rung in
      delete) with_each_key DELETE "/v2/pods/$pod" ;;
      graphql_terminate) graphql podTerminate ;;
      runpodctl_remove) runpodctl_pod remove ;;
      # A stopped pod cannot delete itself, so a passing outage is waited out first.
      last_resort) { [ -z "$outage" ] || [ "$round" -ge $ROUNDS_BEFORE_STOP ]; } && stop_action ;;
      stop) stop_action ;;
      graphql_stop) graphql podStop '{ id }' ;;
      runpodctl_stop) runpodctl_pod stop ;;
    esac then
      accepted=0
      if [ -z "$ignored" ]; then break; fi
    fi
  done
  return $accepted
}

end_runpod_pod() {
  local ladder=(delete graphql_terminate runpodctl_remove last_resort)
  if holds_unsaved_results; then
    say "RESULTS ARE NOT SAVED. Stopping the pod, which keeps its volume disk."
    ladder=(stop graphql_stop runpodctl_stop)
  fi
  round=0 refusals=0 ignored=
  while true; do
    if climb "${ladder[@]}"; then
      if [ -z "$signalled" ]; then supervise sleep 30; fi
      if [ -n "$signalled" ]; then exit 0; fi
      ignored=1
    else
      if [ -z "$outage$ignored" ]; then refusals=$((refusals + 1)); else refusals=0; fi
      if [ "$refusals" -eq $REFUSALS_BEFORE_LOSS ] && [ "${ladder[0]}" = stop ]; then
        say "The pod may not stop itself. Terminating it, WITH ITS UNSAVED RESULTS."
        ladder+=(delete graphql_terminate runpodctl_remove)
      fi
      supervise sleep $((round < 5 ? 1 << round : 30))
    fi
    round=$((round + 1))
  done
}

# The agent writes its pid here every few seconds. One that is frozen would guard nothing.
kill_when_silent() {
  local agent='' line
  trap '' TERM INT HUP
  while true; do
    if read -r -t "${MAYFLY_FROZEN_AFTER_S:-120}" line; then
      agent=$line
    elif [ $? -le 128 ]; then
      return
    elif [ -n "$agent" ]; then
      kill -9 "$agent" && agent=
    fi
  done
}
exec 9> >(kill_when_silent >/dev/null 2>&1)

run_agent() {
  MAYFLY_PULSE_FD=9 supervise bash "$here/entrypoint-generic.sh"
  status=$?
  echo >&9
}

run_agent
for _ in 1 2 3; do
  if [ $status -eq $AGENT_DONE ]; then break; fi
  say "the agent exited with code $status; calling it back to save what there is"
  MAYFLY_AGENT_EXIT=$status run_agent
done

if [ $status -eq $AGENT_DONE ] && { [ "$provider" != runpod ] || [ -n "$signalled" ]; }; then
  exit 0
elif [ "$provider" = runpod ]; then
  say "the agent exited with code $status; ending the pod without it"
  end_runpod_pod
fi
exit $((status ? status : 1))
