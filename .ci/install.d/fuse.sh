#!/usr/bin/env bash
# For the tests of `framewell mount`, which also need /dev/fuse.
source "$(dirname "$0")/../prelude.sh"
apt_install fuse3
