#!/usr/bin/env bash
# NeMo Gym, by monte's own `stack install`, in .tools/gym/stacks/gym; and strace, to watch what a run connects to.
set -euo pipefail

command -v strace >/dev/null || { apt-get update -qq && apt-get install -y -qq strace; }
# uv comes with the dev tools. conda-forge's Python is preferred to a download by uv.
export PATH="$(dirname "$PYTHON"):$PATH"
if command -v micromamba >/dev/null; then export UV_PYTHON_DOWNLOADS=never; fi
MONTE_LOCAL="$PWD/.tools/gym" "$PYTHON" -m monte_core stack install gym
