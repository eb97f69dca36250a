#!/usr/bin/env bash
# The OpenSSH server and client, with which the tests make a box on loopback.
set -euo pipefail

if ! { PATH="$PATH:/usr/sbin" command -v sshd && command -v ssh; } >/dev/null; then
    if [ "$(id -u)" != 0 ]; then
        echo "sshd is missing: install openssh-server and openssh-client" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends openssh-server openssh-client
fi
