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
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: temporalio/setup-temporal@v0
      - uses: actions/cache@v4
        with:
          path: ~/.cache/foreplan/models
          key: embedded-model-smollm3
      - run: make lint
      - run: make docs
      - run: make test
      - run: make test-live
