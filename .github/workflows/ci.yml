name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make servers test-long test-newest]
    # The Ceph tests unpack Debian 12's packages, whose python-rados is built for Python 3.11.
    # .ci/run installs the newest Python beside it.
    container:
      image: python:3.11-bookworm
      # Privileged, because tests mount with FUSE and make network namespaces.
      options: --init --shm-size=4g --privileged
    env:
      # The TAMS specification and the sample media are not in the repository, so their tests skip here.
      FRAMEWELL_TEST_WITHOUT_SHARED: "1"
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # tests/compatibility takes each release's SDK from the history.
          fetch-depth: 0
      # The checkout belongs to the runner's user, and git refuses it to the container's root.
      - run: git config --global --add safe.directory '*'
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/telemetry/receiver/go.mod
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: ${{ matrix.command }}

  # What differs there: syncing a file, and starting workers and passing them connections.
  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: brew install redis
      - run: make test ARGS="tests/api/test_promises.py tests/api/test_one_frame.py tests/store/test_suite.py -k 'not s3 and not rados and not localstack'"
