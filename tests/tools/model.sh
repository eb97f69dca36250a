#!/usr/bin/env bash
# Puts the demo's model in the Hugging Face cache, so that the tests can run offline.
set -euo pipefail

HF_HUB_DISABLE_TELEMETRY=1 "$PYTHON" - <<'PYTHON'
from huggingface_hub import snapshot_download

snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns=["*/*"])
PYTHON
