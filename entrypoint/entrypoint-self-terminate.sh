#!/usr/bin/env bash
# The last line of defence: runs the agent, and ends the pod when the agent did not.
# It needs only bash, and curl or any Python. On a rented pod it never exits by itself, because
# the provider would start the container again and go on billing.
set -u

# Values that are too long for the cloud arrive in pieces: see launcher/providers/long_values.py.
if [ -n "${MAYFLY_LONG_000:-}" ]; then
  while IFS= read -r -d '' entry; do export "${entry?}"; done < <(
    for piece in "${!MAYFLY_LONG_@}"; do printf %s "${!piece}"; done | base64 -d
  )
  unset entry "${!MAYFLY_LONG_@}"
fi

readonly AGENT_DONE=86 NO_AGENT=87
readonly ROUNDS_BEFORE_STOP=6
readonly REFUSALS_BEFORE_LOSS=3
here=$(dirname "${BASH_SOURCE[0]}")
provider=${MAYFLY_PROVIDER:-}
child=
signalled=

say() { echo "[mayfly] entrypoint: $*"; }

# Prints the description of this pod's cloud. agent/core/records/pod_cloud.py defines the format.
describe_cloud() {
  local number=0 piece=MAYFLY_POD_CLOUD_0 text=
  while [ -n "${!piece:-}" ]; do
    text+=${!piece}
    piece=MAYFLY_POD_CLOUD_$((++number))
  done
  if [[ $text == cloud%7C*%0Aend ]]; then
    printf '%b\n' "${text//%/\\x}"
    return
  fi
  # A pod that was started by hand or by an older launcher gets no description. These are copies
  # of agent/core/records/known_clouds.py, and a new cloud needs none.
  case ${provider:-${RUNPOD_POD_ID:+runpod}} in
    runpod) echo "$KNOWN_RUNPOD" ;;
    vast) echo "$KNOWN_VAST" ;;
    ?*) echo "cloud|$provider" ;;
  esac
}

# shellcheck disable=SC2016 # $id is GraphQL's
readonly KNOWN_RUNPOD='cloud|runpod|RUNPOD_POD_ID|RUNPOD_API_KEY|MAYFLY_RUNPOD_API|https://api.runpod.io|RUNPOD_S3_ACCESS_KEY RUNPOD_S3_SECRET
terminate|delete|DELETE|/v2/pods/{pod}
terminate|graphql_terminate|POST|/graphql|{"query": "mutation($id: String!) { podTerminate(input: {podId: $id}) }", "variables": {"id": "{pod}"}}
terminate|runpodctl_remove|COMMAND|runpodctl remove pod {pod}|RUNPOD_GRAPHQL_URL={api}/graphql
stop|stop|POST|/v2/pods/{pod}/action|{"action": "stop"}
stop|graphql_stop|POST|/graphql|{"query": "mutation($id: String!) { podStop(input: {podId: $id}) { id } }", "variables": {"id": "{pod}"}}
stop|runpodctl_stop|COMMAND|runpodctl stop pod {pod}|RUNPOD_GRAPHQL_URL={api}/graphql
cluster|delete_cluster|DELETE|/v2/clusters/{found}||/v2/pods/{pod}|cluster.id
end'
readonly KNOWN_VAST='cloud|vast|CONTAINER_ID|CONTAINER_API_KEY|MAYFLY_VAST_API|https://console.vast.ai|VAST_API_KEY
terminate|destroy|DELETE|/api/v0/instances/{pod}/
stop|stop|PUT|/api/v0/instances/{pod}/|{"state": "stopped"}
end'

value_of() { if [[ $1 =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]]; then echo "${!1:-}"; fi; }

# Sets $is_rented, $pod, $pod_key, $api and $cloud_keys, and sorts the cloud's ways by their effect.
read_cloud() {
  local line id_variable key_variable api_variable default_api others
  is_rented='' cloud_keys='' ways_to_terminate=() ways_to_stop=() ways_to_delete_cluster=()
  case $provider in local | docker) return ;; esac
  while IFS= read -r line; do
    case $line in
      'cloud|'*)
        IFS='|' read -r _ _ id_variable key_variable api_variable default_api others _ < <(echo "$line")
        cloud_keys="$key_variable $others"
        is_rented=1 pod=$(value_of "${id_variable:-MAYFLY_POD_NAME}")
        pod_key=$(value_of "$key_variable") api=$(value_of "$api_variable")
        api=${api:-$default_api}
        api=${api%/}
        ;;
      'terminate|'*) ways_to_terminate+=("$line") ;;
      'stop|'*) ways_to_stop+=("$line") ;;
      'cluster|'*) ways_to_delete_cluster+=("$line") ;;
    esac
  done < <(describe_cloud)
}

# agent/core/records/pod_env.py has the same names.
is_key() {
  case $1 in
    MAYFLY_STORE_ACCESS_KEY | MAYFLY_STORE_SECRET_KEY | MAYFLY_STORE_SESSION_TOKEN) ;;
    MAYFLY_STORE_POD_KEY | MAYFLY_STORE_AGENT_URL | MAYFLY_SIGNED_URL_*) ;;
    MAYFLY_ACCOUNT_KEY | MAYFLY_WEBHOOK | MAYFLY_REGISTRY_PASSWORD) ;;
    AWS_ACCESS_KEY_ID | AWS_SECRET_ACCESS_KEY | AWS_SESSION_TOKEN) ;;
    RUNPOD_API_KEY | RUNPOD_S3_ACCESS_KEY | RUNPOD_S3_SECRET | CONTAINER_API_KEY | VAST_API_KEY) ;;
    *) [[ " $cloud_keys " == *" $1 "* ]] ;;
  esac
}

# Puts the keys in a pipe for the next child. agent/core/handover.py defines the format.
offer_keys() { exec 8< <(printf '%s\0' ${our_keys[@]+"${our_keys[@]}"}); }

# A job can read the environment with which any process began, whatever was unset since. So this
# script starts again without the keys, and takes them back as variables that no child inherits.
our_keys=()
if [ -z "${MAYFLY_KEYS_FD:-}" ]; then
  read_cloud
  for our_key in $(compgen -e); do
    if is_key "$our_key"; then our_keys+=("$our_key=${!our_key}") && unset "$our_key"; fi
  done
  offer_keys
  MAYFLY_KEYS_FD=8 exec "$BASH" "${BASH_SOURCE[0]}" "$@"
fi
while IFS= read -r -d '' -u 8 our_key; do
  if [ -n "$our_key" ]; then our_keys+=("$our_key") && printf -v "${our_key%%=*}" %s "${our_key#*=}"; fi
done
read_cloud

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
  python=$(command -v python3 || command -v python) && offer_keys && "$python" -E "$here/plain_http.py" "$@"
}

# Installs curl in a bare image, which has nothing that speaks HTTPS.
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

# look_up PATH FIELD sets $found to a field, such as cluster.id, of the JSON at that path.
look_up() {
  local inside='": *\{[^}]*"' pattern rest=$2
  pattern='"'
  while [[ $rest == *.* ]]; do
    pattern+=${rest%%.*}$inside rest=${rest#*.}
  done
  pattern+=$rest'": *"?([^", }]+)'
  with_each_key GET "$1" && [[ ${reply//$'\n'/} =~ $pattern ]] && found=${BASH_REMATCH[1]}
}

# run_command WORDS VARIABLES
run_command() {
  local words variables
  read -r -a words < <(echo "$1")
  read -r -a variables < <(echo "$2")
  command -v "${words[0]}" >/dev/null && (
    # shellcheck disable=SC2086,SC2163 # the cloud's own program looks for the cloud's keys there
    export PATH $cloud_keys
    env ${variables[@]+"${variables[@]}"} timeout 15 "${words[@]}" >/dev/null 2>&1
  )
}

# Tries one way, which is a line of the cloud's description. Succeeds if the cloud accepted it.
try_way() {
  local way=$1 method target body lookup_path lookup_field found=
  way=${way//\{pod\}/"$pod"}
  way=${way//\{api\}/"$api"}
  IFS='|' read -r _ _ method target body lookup_path lookup_field _ < <(echo "$way")
  if [ "$method" = COMMAND ]; then
    run_command "$target" "$body"
  elif [ -z "$lookup_path" ] || look_up "$lookup_path" "$lookup_field"; then
    target=${target//\{found\}/"$found"} body=${body//\{found\}/"$found"}
    with_each_key "$method" "$target" "$body"
  else
    return 1
  fi
}

# store_text TEXT NAME writes an object among the run's records.
store_text() {
  local key=runs/${MAYFLY_RUN_ID:-}/$2 store=${MAYFLY_STORE_URL:-} region=${MAYFLY_STORE_REGION:-us-east-1}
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

# entrypoint_error CAUSE MESSAGE leaves both where the launcher finds them. The cause is a word of
# agent/core/records/entrypoint_error.py. It goes first, since the launcher acts on the message.
entrypoint_error() {
  store_text "$1" entrypoint-cause.txt
  store_text "$2" entrypoint.txt
}

holds_unsaved_results() {
  [ -n "${MAYFLY_KEEPS_DISK:-}" ] && [ -e "${MAYFLY_WORK_DIR:-/mayfly}/${MAYFLY_RUN_ID:-}/unsaved" ]
}

# One round. It succeeds when a request was accepted. Once an accepted request has had no effect,
# a round goes on through every way.
terminate() {
  local way accepted=1
  outage=
  for way in ${ladder[@]+"${ladder[@]}"}; do
    if try_way "$way"; then
      accepted=0
      if [ -z "$ignored" ]; then return 0; fi
    fi
  done
  # A stopped pod cannot delete itself, so an outage gets some rounds to pass before a stop.
  if [ -n "$last_resort" ] && { [ -z "$outage" ] || [ "$round" -ge $ROUNDS_BEFORE_STOP ]; }; then
    if try_way "$last_resort"; then accepted=0; fi
  fi
  return $accepted
}

# Never returns. agent/clouds/ has the same policy. Bash before 4.4 takes an empty array for an
# unset one, hence ${name[@]+...}.
end_pod() {
  local keeps_disk=
  ladder=(${ways_to_terminate[@]+"${ways_to_terminate[@]}"}) last_resort=${ways_to_stop[0]:-}
  if [ "${MAYFLY_POD_NODES:-1}" -gt 1 ]; then
    say "giving the other nodes their time to save before the cluster is deleted"
    (trap '' TERM INT HUP && sleep "${MAYFLY_UPLOAD_TIMEOUT_S:-1800}")
    ladder=(${ways_to_delete_cluster[@]+"${ways_to_delete_cluster[@]}"}) last_resort=
  elif holds_unsaved_results; then
    say "RESULTS ARE NOT SAVED. Stopping the pod, which keeps its disk."
    ladder=(${ways_to_stop[@]+"${ways_to_stop[@]}"}) last_resort='' keeps_disk=1
  fi
  if [ -z "${ways_to_terminate[0]:-}${ways_to_stop[0]:-}" ]; then
    say "No way to end a pod at this cloud is known. End it with \`launcher down\`."
  fi
  round=0 refusals=0 ignored=
  while true; do
    if terminate; then
      if [ -z "$signalled" ]; then supervise sleep 30; fi
      if [ -n "$signalled" ]; then exit 0; fi
      ignored=1
    else
      if [ -z "$outage$ignored" ]; then refusals=$((refusals + 1)); else refusals=0; fi
      if [ "$refusals" -eq $REFUSALS_BEFORE_LOSS ] && [ -n "$keeps_disk" ]; then
        say "The pod may not stop itself. Terminating it, WITH ITS UNSAVED RESULTS."
        ladder+=(${ways_to_terminate[@]+"${ways_to_terminate[@]}"}) keeps_disk=
      fi
      supervise sleep $((round < 5 ? 1 << round : 30))
    fi
    round=$((round + 1))
  done
}

# The agent writes its pid here every few seconds. A frozen agent enforces no limit, so it is killed
# and then restarted.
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
  offer_keys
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
  say "the agent exited with code $status; restarting it to save what there is"
  MAYFLY_AGENT_EXIT=$status run_agent
done

if [ $status -eq $AGENT_DONE ] && { [ -z "$is_rented" ] || [ -n "$signalled" ]; }; then exit 0; fi
if [ $status -eq $NO_AGENT ]; then
  get_a_client
  entrypoint_error "$(cat "$here/cause")" "$(cat "$here/why")"
elif [ $status -ne $AGENT_DONE ]; then
  entrypoint_error agent "The agent kept exiting, last with code $status. Run \`launcher build-push\` again, or try another image."
fi
if [ -n "$is_rented" ]; then
  say "the agent exited with code $status; ending the pod without it"
  end_pod
fi
exit $((status ? status : 1))
