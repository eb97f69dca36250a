#!/usr/bin/env bash
# MinIO, the S3 server that the storage tests run on loopback.
set -euo pipefail

[ -x .tools/minio/bin/minio ] && exit 0
micromamba create --yes --quiet --prefix "$PWD/.tools/minio" --override-channels --channel conda-forge minio-server
