#!/usr/bin/env bash
# For the fault suite's round on network namespaces, which also needs root.
source "$(dirname "$0")/../prelude.sh"
apt_install iproute2 nftables haproxy
