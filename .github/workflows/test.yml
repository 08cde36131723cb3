name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, ubuntu-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo test --locked
      # On a fresh runner, the first call of simctl takes longer than simbroker waits for a listing.
      - if: runner.os == 'macOS'
        run: xcrun simctl list
      - if: runner.os == 'macOS'
        run: cargo test --locked --test it -- --ignored a_real_simulator

  self-test:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --locked
      # On a fresh runner, the first call of simctl takes longer than simbroker waits for a listing.
      - run: xcrun simctl list
      # A hosted Mac has no AVD, so only a simulator is tried. Naming the shell turns pipefail on.
      - run: target/debug/simbroker doctor --self-test --with-device --json | tee self-test.json
        shell: bash
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: self-test
          path: self-test.json
