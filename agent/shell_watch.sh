# Sourced before a user's shell line, to take notes of the failures that bash passes over.
# shell_watch.py sets the traps and reads the notes. Everything here must survive `set -eu`.
# shellcheck shell=bash

__mayfly_report=$1
__mayfly_stops_at=$2 # whose failure in a pipeline ends the script: all, first or none
__mayfly_handled=$3  # the numbers of the lines that deal with their own failures
__mayfly_commands=(... ... ... ... ... ... ... ...) __mayfly_codes=0 __mayfly_line=0 __mayfly_notes=0

# A note: the kind, the line, the next line, the exit codes, the commands, and an empty field.
__mayfly_note() {
  local gaps=${2//[0-9]/}
  printf '%s\0' "$1" "$__mayfly_line" "${3-0}" "$2" "${__mayfly_commands[@]: -${#gaps}-1}" '' \
    >>"$__mayfly_report" || :
}

# Sets __mayfly_code to the first failure among the programs that $1 names.
__mayfly_failure() {
  local -a codes commands
  local n IFS=' '
  # shellcheck disable=SC2206 # numbers, joined by whatever the user's IFS is
  codes=(${2//[^0-9]/ })
  commands=("${__mayfly_commands[@]: -${#codes[@]}}")
  __mayfly_code=0
  if [[ $1 == none || $__mayfly_handled == *" $__mayfly_line "* ]]; then return; fi
  for ((n = 0; n < ${#codes[@]} - 1; n++)); do
    # A broken pipe: 141 from the signal, 120 from Python, and anything before `head`.
    if [[ ${codes[n]} != 0 && ${codes[n]} != 141 && ${codes[n]} != 120 && ${commands[n + 1]-} != head* ]]; then
      __mayfly_code=${codes[n]}
      return
    fi
    if [[ $1 == first ]]; then return; fi
  done
}

# Before each command, with its line and the exit codes of the pipeline before it.
__mayfly_step() {
  if [[ $BASH_COMMAND == __mayfly_* ]]; then return; fi
  # Each program of the next pipeline still sees the same codes.
  if [[ $2 == *[1-9]* && $2 != "$__mayfly_codes" && ${__mayfly_commands[*]: -1} != [[\(]* ]]; then
    __mayfly_failure "$__mayfly_stops_at" "$2"
    if ((__mayfly_code)) && [[ $- == *e* ]]; then
      __mayfly_note last "$2"
      __mayfly_stops_at=none __mayfly_codes=$2
      exit "$__mayfly_code"
    elif ((__mayfly_notes++ < 1000)); then
      __mayfly_note earlier "$2" "$1"
    fi
  fi
  __mayfly_codes=$2 __mayfly_line=$1
  __mayfly_commands+=("${BASH_COMMAND:0:200}")
  if ((${#__mayfly_commands[@]} > 64)); then __mayfly_commands=("${__mayfly_commands[@]: -16}"); fi
}

# After the last line, with its exit code and those of the last pipeline.
__mayfly_end() {
  __mayfly_code=$1
  if [[ $2 == *[^0-9]"$1" ]]; then
    __mayfly_note last "$2"
    if (($1 == 0)); then __mayfly_failure "${__mayfly_stops_at/none/first}" "$2"; fi
  fi
  __mayfly_stops_at=none __mayfly_notes=1000
  return "$__mayfly_code"
}

# A trainer that saves on SIGTERM and then exits with 0 has left in order, and that should show.
__mayfly_terminated() {
  local last=${__mayfly_commands[*]: -1}
  __mayfly_stops_at=none __mayfly_notes=1000
  if [[ -e $__mayfly_report.stopping && $(type -t -- "${last%% *}") != builtin ]]; then exit "$1"; fi
  trap - TERM
  kill -TERM $$
}
