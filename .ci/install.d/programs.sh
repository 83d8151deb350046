#!/usr/bin/env bash
source "$(dirname "$0")/../prelude.sh"
apt_install redis-server ffmpeg nginx-light chromium spin gcc libc6-dev
apt_install gstreamer1.0-tools gstreamer1.0-plugins-good gstreamer1.0-libav
