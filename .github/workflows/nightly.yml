# docs/fleet.md says how to set up the role that this signs in with.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      new-baseline:
        description: Compare with nothing, and make this run the one that later runs are compared with
        type: boolean

permissions:
  contents: read

concurrency:
  group: nightly

env:
  REGION: us-east-1

jobs:
  image:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        debian: [trixie, forky]
    container:
      image: python:3.11-bookworm
      options: --init --privileged
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory '*'
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: for part in programs minio ceph deploy; do bash ".ci/install.d/$part.sh"; done
      - run: apt-get install -y --no-install-recommends buildah bubblewrap debootstrap
      - run: make test-image
        env:
          FRAMEWELL_TEST_DEBIAN: ${{ matrix.debian }}
          # A container's own root cannot hold overlay mounts.
          STORAGE_DRIVER: vfs

  run:
    if: vars.FLEET_ROLE_ARN != ''
    runs-on: ubuntu-latest
    timeout-minutes: 100
    permissions:
      actions: read
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - run: pip install . uv

      - name: Fetch the last good results
        if: ${{ !inputs.new-baseline }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # A night on which this job was skipped has no report, so the reports are listed, not the runs.
          last=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=nightly-baseline" --jq '
            [.artifacts[] | select(.expired | not) | .workflow_run
             | select(.head_branch == env.GITHUB_REF_NAME and .head_repository_id == .repository_id)][0].id // ""')
          if [ -n "$last" ]; then gh run download "$last" --name nightly-baseline --dir earlier; fi

      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.FLEET_ROLE_ARN }}
          aws-region: ${{ env.REGION }}
          role-duration-seconds: 7200

      - name: Run the experiment
        run: |
          options=(--yes --out report --id "nightly-$GITHUB_REPOSITORY_ID-$GITHUB_RUN_ID")
          if [ -d earlier ]; then options+=(--against earlier); fi
          exec framewell fleet run nightly "${options[@]}"

      - name: Keep the results for the next night
        uses: actions/upload-artifact@v4
        with:
          name: nightly-baseline
          path: report/results.json
          overwrite: true

      - name: Keep the report
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nightly-report
          path: report
          overwrite: true

  # A job of its own, so that it runs even if the first one's machine is lost.
  destroy:
    needs: run
    if: always() && vars.FLEET_ROLE_ARN != ''
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.FLEET_ROLE_ARN }}
          aws-region: ${{ env.REGION }}
      - run: framewell fleet destroy "nightly-$GITHUB_REPOSITORY_ID-$GITHUB_RUN_ID" --region "$REGION" --yes
      - run: framewell fleet destroy --expired --region "$REGION" --yes
