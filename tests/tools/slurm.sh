#!/usr/bin/env bash
# Slurm's daemons and clients. The tests start them with a private config, in a network namespace of their own.
set -euo pipefail

for program in slurmctld slurmd sbatch ip; do
    if ! PATH="$PATH:/usr/sbin" command -v "$program" >/dev/null; then
        if [ "$(id -u)" != 0 ]; then
            echo "$program is missing: install slurmctld, slurmd, slurm-client and iproute2" >&2
            exit 1
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            slurmctld slurmd slurm-client iproute2
    fi
done
