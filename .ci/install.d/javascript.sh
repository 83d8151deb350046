#!/usr/bin/env bash
# Node, Chromium, Firefox and the JS SDK's packages, for tests/js.
source "$(dirname "$0")/../prelude.sh"
apt_install chromium firefox-esr fonts-dejavu-core
if ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null; then
    conda_install node 'nodejs=22'
    ln -sf "$SERVERS"/node/bin/{node,npm,npx} "$SERVERS/bin/"
fi
cd "$ROOT/clients/js"
if [ ! node_modules/.package-lock.json -nt package-lock.json ]; then
    locked npm npm ci --no-audit --no-fund --loglevel=error
fi
locked npm npm run --silent build:sdk
