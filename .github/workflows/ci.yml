name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: bash .ci/run
      - name: Run the main job from a wheel, outside the checkout
        run: |
          .venv/bin/pip wheel --quiet --no-deps --wheel-dir "$RUNNER_TEMP" .
          cd "$RUNNER_TEMP"
          python -m venv fresh
          fresh/bin/pip install --quiet iidlp-*.whl
          fresh/bin/iidlp run

  lowest:
    name: The lowest declared versions
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install --quiet uv
      - run: bash .ci/versions lowest

  newest:
    name: The newest JAX, past its declared bound
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install --quiet uv
      - run: bash .ci/versions newest
