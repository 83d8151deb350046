#!/usr/bin/env bash
# The newest Python that Framewell supports, for `make test-newest`.
source "$(dirname "$0")/../prelude.sh"
# One folder deeper than the servers, since the tests search $SERVERS/*/bin and this one has an openssl of its own.
conda_install pythons/newest 'python=3.14'
ln -sf ../pythons/newest/bin/python "$SERVERS/bin/newest-python"
