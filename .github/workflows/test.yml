name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests use Debian's packages and kernels, and make namespaces of their own.
    container:
      image: debian:12
      options: --privileged --init
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make --jobs=2 --output-sync=target --keep-going test lint docs
      - uses: actions/upload-artifact@v4
        with:
          name: manual
          path: build/site
