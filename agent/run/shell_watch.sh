# Sourced before a user's shell line, to take notes of the failures that bash passes over.
# shell_watch.py sets the traps and reads the notes. Everything here must survive `set -eu`.
# What changes is kept in arrays, which `set -a` cannot export.
# shellcheck shell=bash

__mayfly_report=$1
__mayfly_offset=$((1 - $2)) # an old bash counts lines from 0
__mayfly_jobs=$3            # what a background job's failure brings: stop, note or nothing
__mayfly_rules=("${@:4}")   # ShellWatch._rules describes them
__mayfly_seen=(...) __mayfly_line=(0) __mayfly_notes=(0) __mayfly_over=('') __mayfly_code=(0)
__mayfly_started=() __mayfly_pid=('')

# A note: its kind, where, the exit codes and the command.
__mayfly_note() {
  if [[ -e $__mayfly_report.stopping ]]; then return; fi
  if [[ $1 == last ]] || ((__mayfly_notes[0]++ < 1000)); then
    printf '%s\0' "$1" "$2" "$3" "${4-}" >>"$__mayfly_report" || :
  fi
}

# Notes the pipeline that has just ended with the exit codes $2, if a rule is for it.
# Sets __mayfly_code to the first of them that would end the script.
__mayfly_judge() {
  local -a codes rule
  local IFS=' ' text n seen=${#__mayfly_seen[@]}
  read -ra codes <<<"${2//[^0-9]/ }"
  __mayfly_code[0]=0
  for text in ${__mayfly_rules[@]+"${__mayfly_rules[@]}"}; do
    read -ra rule <<<"$text"
    if [[ ${rule[3]} != '*' && ${#rule[3]} != "${#codes[@]}" ]]; then continue; fi
    if ((${#rule[@]} > 4 && (__mayfly_line[0] < rule[1] || __mayfly_line[0] > rule[2]))); then continue; fi
    for ((n = 1; n <= ${#rule[@]} - 4; n++)); do
      if ((n > seen)) || [[ =${__mayfly_seen[seen - n]//[[:space:]]/} != "${rule[n + 3]}"* ]]; then continue 2; fi
    done
    if [[ ${rule[0]} == - ]]; then return; fi
    __mayfly_note "$1" "${rule[0]}" "${codes[*]}"
    for ((n = ${#codes[@]} - 1; n >= 0; n--)); do
      # A broken pipe is 141 from the signal, and 120 from Python.
      case ${rule[3]:n:1}${codes[n]} in f0 | f141 | f120) ;; f*) __mayfly_code[0]=${codes[n]} ;; esac
    done
    return
  done
}

# A bare `wait` returns 0 whatever became of the jobs, so each is waited for just before it.
__mayfly_await_jobs() {
  local n code
  for ((n = 0; n < ${#__mayfly_started[@]}; n += 3)); do
    wait "${__mayfly_started[n]}" && code=0 || code=$?
    if ((code)); then __mayfly_note job "${__mayfly_started[n + 1]}" "$code" "${__mayfly_started[n + 2]}"; fi
    if [[ $__mayfly_jobs == stop && ${__mayfly_code[0]} == 0 ]]; then __mayfly_code[0]=$code; fi
  done
  __mayfly_started=()
}

__mayfly_is_own_level() {
  [[ -z ${__mayfly_over[0]} && $BASH_SUBSHELL == 0 && ${#FUNCNAME[@]} == 2 ]]
}

# Before each simple command, with its line and the exit codes of the pipeline before it.
# Returns the code with which the script is to end, or 0.
__mayfly_step() {
  if [[ $BASH_COMMAND == __mayfly_* ]] || ! __mayfly_is_own_level; then return 0; fi
  __mayfly_code[0]=0
  if [[ $__mayfly_jobs != nothing && ${!-} != "${__mayfly_pid[0]}" ]]; then
    __mayfly_pid[0]=$!
    __mayfly_started+=("$!" "${__mayfly_line[0]}" "${__mayfly_seen[${#__mayfly_seen[@]} - 1]}")
  fi
  # Bash runs this trap for a subshell only after it has failed. The exit codes are then the
  # subshell's, and not those of the pipeline before it.
  if [[ $2 == *[1-9]* && $BASH_COMMAND != '( '* ]]; then __mayfly_judge pipeline "$2"; fi
  if [[ $- != *e* ]]; then __mayfly_code[0]=0; fi
  if [[ $BASH_COMMAND == wait && ${__mayfly_code[0]} == 0 ]]; then __mayfly_await_jobs; fi
  if [[ ${__mayfly_code[0]} != 0 && $- == *e* ]]; then
    __mayfly_over[0]=1
    return "${__mayfly_code[0]}"
  fi
  if ((${#__mayfly_seen[@]} > 64)); then __mayfly_seen=("${__mayfly_seen[@]:32}"); fi
  __mayfly_seen+=("${BASH_COMMAND:0:400}")
  __mayfly_line[0]=$(($1 + __mayfly_offset))
}

# The ERR trap. Bash runs it after a failure that no `if`, `while`, `!`, && or || handles.
__mayfly_failed() {
  if [[ $BASH_COMMAND == __mayfly_* ]] || ! __mayfly_is_own_level; then return 0; fi
  unset '__mayfly_seen[${#__mayfly_seen[@]}-1]' # this trap has made the command show twice
  if [[ $3 == *[^0-9]* ]]; then return 0; fi
  __mayfly_note alone $(($1 + __mayfly_offset)) "$2" "${BASH_COMMAND:0:400}"
  __mayfly_seen+=(...) # so that no rule blames the command before it too
}

# After the last line, with its exit code and those of the last pipeline.
__mayfly_end() {
  __mayfly_over[0]=1 __mayfly_code[0]=0
  if [[ $2 == *[1-9]* && $2 == *[^0-9]"$1" && ! -o pipefail ]]; then __mayfly_judge last "$2"; fi
  return $(($1 ? $1 : __mayfly_code[0]))
}

# The TERM trap. A trainer may save on SIGTERM and exit with 0, so the shell passes its code on.
__mayfly_terminated() {
  local last=${__mayfly_seen[${#__mayfly_seen[@]} - 1]}
  __mayfly_over[0]=1
  if [[ -e $__mayfly_report.stopping && $(type -t -- "${last%% *}") != builtin ]]; then exit "$1"; fi
  trap - TERM
  kill -TERM $$
}
