#!/usr/bin/env bash
# The RTSP and RTMP server that stands in for a camera.
source "$(dirname "$0")/../prelude.sh"
conda_install mediamtx mediamtx
