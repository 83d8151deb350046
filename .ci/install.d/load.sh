#!/usr/bin/env bash
source "$(dirname "$0")/../prelude.sh"
apt_install wrk
conda_install rclone rclone
