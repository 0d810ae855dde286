#!/bin/sh
# Adds what the base image lacks of: Python 3.9+ that can make a virtualenv, curl, a CA bundle.
# Then makes the agent's virtualenv. No package of the base's Python is added or changed.
set -eu

fail() {
  echo "mayfly: $*" >&2
  exit 1
}

install() {
  command -v apt-get >/dev/null || fail "the base image needs $* and has no apt-get. Use a Debian or Ubuntu base."
  [ -n "${updated:-}" ] || apt-get update -qq
  updated=1
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

make_virtualenv() {
  for python in /usr/bin/python3 python3 /usr/bin/python3.9; do
    if "$python" -I -c 'import ensurepip, ssl, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null &&
      "$python" -I -m venv --clear /opt/mayfly/venv; then
      return 0
    fi
  done
  return 1
}

command -v bash >/dev/null || install bash
command -v curl >/dev/null || install curl
[ -s /etc/ssl/certs/ca-certificates.crt ] || install ca-certificates

has_own_python=$(command -v python || command -v python3 || true)
make_virtualenv ||
  { install python3-venv && make_virtualenv; } ||
  { install python3.9-venv && make_virtualenv; } ||
  fail "no Python 3.9 or later can be had on this base. Use Debian 11, Ubuntu 20.04 or newer."

# Most commands say `python`, which Debian's packages do not provide.
[ -n "$has_own_python" ] || ln -s /usr/bin/python3 /usr/local/bin/python

[ -z "${updated:-}" ] || rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
mkdir -p /mayfly
chmod 1777 /mayfly
