name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run
      - name: Run the main job from a wheel, outside the checkout
        run: |
          .venv/bin/pip wheel --quiet --no-deps --wheel-dir "$RUNNER_TEMP" .
          cd "$RUNNER_TEMP"
          python -m venv fresh
          fresh/bin/pip install --quiet iidlp-*.whl
          fresh/bin/iidlp run
