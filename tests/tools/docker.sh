#!/usr/bin/env bash
# Docker's client. The tests point it at a stand-in for the engine.
set -euo pipefail

{ command -v docker >/dev/null || [ -x .tools/docker/bin/docker ]; } && exit 0
micromamba create --yes --quiet --prefix "$PWD/.tools/docker" --override-channels --channel conda-forge docker-cli
