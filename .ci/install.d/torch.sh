#!/usr/bin/env bash
# A Python with PyTorch, torchcodec and Lance, for the guide to training and the `datasets` benchmarks.
source "$(dirname "$0")/../prelude.sh"
# One folder deeper than the servers, since the tests search $SERVERS/*/bin and this one has an ffmpeg of its own.
conda_install pythons/torch 'python=3.11' pip pytorch-cpu torchcodec
python=$SERVERS/pythons/torch/bin/python
# Only what the SDK depends on: each run takes the SDK itself from its own checkout.
"$python" -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    <"$ROOT/clients/python/pyproject.toml" | "$python" -m pip install -q pylance -r /dev/stdin
ln -sf ../pythons/torch/bin/python "$SERVERS/bin/torch-python"
