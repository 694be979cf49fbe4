# docs/nightly.md says how to set a runner up.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a night to repeat
        default: random

permissions:
  contents: read

concurrency: nightly

jobs:
  nightly:
    name: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        # A row for each machine: its runner's label, and the families whose absence there is a failure.
        include:
          - { runner: linux, python: "3.12", require: "cpu,torch,openvino" }
    runs-on: [self-hosted, "${{ matrix.runner }}"]
    # Longer than devrun allows the two runs, so that a stuck one still writes its report.
    timeout-minutes: 510
    env:
      REQUIRE: ${{ matrix.require }}
      SEED: ${{ inputs.seed || 'random' }}
      HWPARITY_REQUIRE_MODELS: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - id: install
        name: Install
        run: |
          python -m venv .venv
          .venv/bin/pip install --quiet tox
          .venv/bin/tox -e nightly --notest

      - name: Run on a new seed
        run: .venv/bin/tox -e nightly -- --hw-require="$REQUIRE" --hw-seed="$SEED"

      # Two nights' seeds give other inputs and other tests, so drift is measured on a run of its own.
      - id: fixed
        name: Run on the fixed seed
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: .venv/bin/tox -e nightly -- --hw-require="$REQUIRE" --hw-seed=0 --hw-budget=1 --hw-report=drift/new

      - name: Fetch the previous night's
        if: ${{ !cancelled() && steps.fixed.outcome != 'skipped' }}
        uses: actions/cache/restore@v4
        with:
          path: drift/old
          key: drift/${{ matrix.runner }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: drift/${{ matrix.runner }}/

      - name: Compare
        if: ${{ !cancelled() && steps.fixed.outcome != 'skipped' }}
        shell: bash
        run: |
          if [ -e drift/old/report.json ]; then
            .tox/nightly/bin/hwparity diff drift/old drift/new | tee drift/diff.txt
          else
            echo "::warning::Drift was not checked: there is no earlier report to compare with."
          fi

      - name: Keep the reports
        if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ matrix.runner }}-${{ github.run_attempt }}
          path: |
            nightly-report
            drift

      # A run that was cut short is no baseline.
      - id: promote
        name: Make tonight's the next baseline
        if: ${{ !cancelled() && steps.fixed.outcome != 'skipped' }}
        run: |
          python -c 'import json, sys; sys.exit(not json.load(open("drift/new/report.json"))["finished"])'
          rm -rf drift/old
          mv drift/new drift/old
      - if: ${{ !cancelled() && steps.promote.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: drift/old
          key: drift/${{ matrix.runner }}/${{ github.run_id }}-${{ github.run_attempt }}
