# What .ci/run leaves out: a cluster, which needs Docker, and Istio's own code.
name: kind
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  kind:
    runs-on: ubuntu-latest # has Docker, helm and kubectl
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make test-istio
      - run: make test-kind
