#!/usr/bin/env bash
# The GCS emulator, kept apart from the project's own packages. tests/support/gcs_emulator.py wraps this version.
set -euo pipefail

[ -d .tools/gcs/gcp_storage_emulator ] && exit 0
"$PYTHON" -m pip install --quiet --target .tools/gcs gcp-storage-emulator==2026.7.19
