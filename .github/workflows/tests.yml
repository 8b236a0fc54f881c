name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
  # No lock file holds a library back, so this run meets each new release within a week.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Make room for three environments with torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - run: rustup toolchain install stable --component clippy,rustfmt && rustup default stable
      - run: .ci/run
