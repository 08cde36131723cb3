# A tag such as v1.2.3 publishes a release. A run started by hand only builds the archives.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          # Built in an older system than the runner's, so that the binary asks for an older glibc.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, container: "rust:1-bookworm" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      MACOSX_DEPLOYMENT_TARGET: "13.0"
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          # In a container the checkout has another owner, and git would not tell the build its commit.
          git config --global --add safe.directory "$PWD"
          rustup toolchain install stable --profile minimal
          cargo +stable build --release --locked --target "$TARGET"
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("target/$TARGET/release/simbroker" version)" = "simbroker ${GITHUB_REF_NAME#v}"
      - run: .ci/pack "target/$TARGET/release/simbroker" "$TARGET" archives
      - uses: actions/upload-artifact@v4
        with:
          name: simbroker-${{ matrix.target }}
          path: archives
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Publish with checksums
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes simbroker-*.tar.gz simbroker-*.sha256
