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
      NAME: simbroker-${{ matrix.target }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal
          cargo +stable build --release --locked --target "$TARGET"
          mkdir -p "$NAME/completions"
          cp "target/$TARGET/release/simbroker" README.md CHANGELOG.md LICENSE "$NAME"
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("$NAME/simbroker" version)" = "simbroker ${GITHUB_REF_NAME#v}"
      - name: Pack with the man pages and completions
        run: |
          "$NAME/simbroker" man "$NAME/man/man1"
          "$NAME/simbroker" completions bash > "$NAME/completions/simbroker.bash"
          "$NAME/simbroker" completions zsh > "$NAME/completions/_simbroker"
          "$NAME/simbroker" completions fish > "$NAME/completions/simbroker.fish"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar.gz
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
        run: |
          sha256sum simbroker-*.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes simbroker-*.tar.gz SHA256SUMS
