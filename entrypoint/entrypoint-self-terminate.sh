#!/usr/bin/env bash
# The last line of defence: runs the agent, and ends the pod when the agent did not.
# It needs only bash, and curl or any Python. On a rented pod it never exits by itself, because
# the provider would start the container again and go on billing.
set -u

readonly AGENT_DONE=86 NO_AGENT=87
readonly ROUNDS_BEFORE_STOP=6
readonly REFUSALS_BEFORE_LOSS=3
here=$(dirname "${BASH_SOURCE[0]}")
provider=${MAYFLY_PROVIDER:-${RUNPOD_POD_ID:+runpod}}
case $provider in
  runpod) api=${MAYFLY_RUNPOD_API:-https://api.runpod.io} pod=${RUNPOD_POD_ID:-} pod_key=${RUNPOD_API_KEY:-} ;;
  vast) api=${MAYFLY_VAST_API:-https://console.vast.ai} pod=${CONTAINER_ID:-} pod_key=${CONTAINER_API_KEY:-} ;;
  *) api= ;;
esac
api=${api%/}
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

plain_http() {
  local python
  python=$(command -v python3 || command -v python) && "$python" -E "$here/plain_http.py" "$@"
}

# A bare image has nothing that speaks HTTPS.
get_a_client() {
  if ! { type curl || type python3 || type python; } >/dev/null 2>&1; then
    { apt-get update && apt-get install -y --no-install-recommends curl ca-certificates; } >/dev/null 2>&1
  fi
}

# call KEY METHOD PATH [BODY] sets $reply. The key goes through stdin, where `ps` does not show it.
call() {
  local status
  if [ -z "$1" ]; then return 1; fi
  get_a_client
  reply=$(printf 'header = "Authorization: Bearer %s"\n' "$1" |
    curl --silent --config - --max-time 15 --user-agent mayfly-entrypoint --request "$2" \
      --header 'Content-Type: application/json' ${4:+--data "$4"} \
      --write-out '\n%{http_code}' "$api$3" 2>/dev/null)
  # 127: there is no curl. 60, 77: it has no CA bundle.
  case $? in 127 | 60 | 77) reply=$(plain_http call "$2" "$api$3" "${4:-}" <<<"$1") ;; esac
  status=${reply##*$'\n'}
  say "$2 $3: ${status:-no answer}"
  case $status in
    2??) [[ $reply != *'"errors"'* && ! $reply =~ \"success\":\ *false ]] ;;
    '' | 000 | 408 | 409 | 429 | 5??) outage=1 && return 1 ;;
    *) return 1 ;;
  esac
}

with_each_key() { call "$pod_key" "$@" || call "${MAYFLY_ACCOUNT_KEY:-}" "$@"; }

graphql() {
  with_each_key POST /graphql \
    "{\"query\": \"mutation(\$id: String!) { $1(input: {podId: \$id}) ${2:-} }\", \"variables\": {\"id\": \"$pod\"}}"
}

runpodctl_pod() {
  command -v runpodctl >/dev/null &&
    RUNPOD_GRAPHQL_URL=$api/graphql timeout 15 runpodctl "$1" pod "$pod" >/dev/null 2>&1
}

stop_action() {
  case $provider in
    vast) with_each_key PUT "/api/v0/instances/$pod/" '{"state": "stopped"}' ;;
    runpod) with_each_key POST "/v2/pods/$pod/action" '{"action": "stop"}' ;;
  esac
}

delete_cluster() {
  local named='"cluster": *\{[^}]*"id": *"([^"]+)"'
  with_each_key GET "/v2/pods/$pod" && [[ ${reply//$'\n'/} =~ $named ]] &&
    with_each_key DELETE "/v2/clusters/${BASH_REMATCH[1]}"
}

# Leaves the reason where `launcher status` finds it.
last_words() {
  local key=runs/${MAYFLY_RUN_ID:-}/entrypoint.txt store=${MAYFLY_STORE_URL:-} region=${MAYFLY_STORE_REGION:-us-east-1}
  if [ -z "$store" ] || plain_http put "$key" <<<"$1" 2>/dev/null; then return; fi
  if [[ $store != s3://* ]]; then
    echo "$1" >"$store/$key"
  else
    printf 'user = "%s:%s"\nheader = "x-amz-security-token:%s"\n' "${MAYFLY_STORE_ACCESS_KEY:-}" \
      "${MAYFLY_STORE_SECRET_KEY:-}" "${MAYFLY_STORE_SESSION_TOKEN:-}" |
      grep -v 'token:"' |
      curl --silent --config - --max-time 15 --aws-sigv4 "aws:amz:$region:s3" --request PUT \
        --header 'Content-Type: text/plain' --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --data-raw "$1" \
        "${MAYFLY_STORE_ENDPOINT:-https://s3.$region.amazonaws.com}/${store#s3://}/$key" >/dev/null
  fi
}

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
      destroy) with_each_key DELETE "/api/v0/instances/$pod/" ;;
      delete_cluster) delete_cluster ;;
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

end_pod() {
  local terminate=(delete graphql_terminate runpodctl_remove) stop=(stop graphql_stop runpodctl_stop)
  if [ "$provider" = vast ]; then terminate=(destroy) stop=(stop); fi
  local ladder=("${terminate[@]}" last_resort)
  if [ "${MAYFLY_POD_NODES:-1}" -gt 1 ]; then
    say "giving the other nodes their time to save before the cluster is deleted"
    (trap '' TERM INT HUP && sleep "${MAYFLY_UPLOAD_TIMEOUT_S:-1800}")
    ladder=(delete_cluster)
  elif holds_unsaved_results; then
    say "RESULTS ARE NOT SAVED. Stopping the pod, which keeps its disk."
    ladder=("${stop[@]}")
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
        ladder+=("${terminate[@]}")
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

if [ -n "${MAYFLY_BOOTSTRAP:-}" ] && ! mkdir -p "${MAYFLY_WORK_DIR:-/mayfly}" 2>/dev/null; then
  export MAYFLY_WORK_DIR=$here/work # the image's user is not root
fi

run_agent
for _ in 1 2 3; do
  if [ $status -eq $AGENT_DONE ] || [ $status -eq $NO_AGENT ]; then break; fi
  say "the agent exited with code $status; calling it back to save what there is"
  MAYFLY_AGENT_EXIT=$status run_agent
done

if [ $status -eq $AGENT_DONE ] && { [ -z "$api" ] || [ -n "$signalled" ]; }; then exit 0; fi
if [ $status -eq $NO_AGENT ]; then
  get_a_client
  last_words "$(cat "$here/why")"
elif [ $status -ne $AGENT_DONE ]; then
  last_words "The agent kept exiting, last with code $status. Run \`launcher build-push\` again, or try another image."
fi
if [ -n "$api" ]; then
  say "the agent exited with code $status; ending the pod without it"
  end_pod
fi
exit $((status ? status : 1))
