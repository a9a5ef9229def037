name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The tests of upgrading check out the last release.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Allow user namespaces, so that both tiers of the sandbox are tested
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # As root, since the sandbox is tested both as root and as an ordinary user.
      - run: sudo env "PATH=$PATH" CI=true bash .ci/run
