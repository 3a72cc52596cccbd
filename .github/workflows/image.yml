# Builds the image on every change, and publishes it for a tag such as v0.4.0.
#
# Variables: IMAGE_REGISTRY (the registry's host), IMAGE_NAME (such as ops/volward) and
#            IMAGE_USER. Without IMAGE_REGISTRY nothing is published.
# Secrets:   IMAGE_PASSWORD. Without it and IMAGE_USER, the workflow's own token is used.
name: image

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: make image IMAGE=volward:test
      - name: Copy a folder as a copy job would
        run: |
          mkdir "$RUNNER_TEMP/old" "$RUNNER_TEMP/new"
          cp -a docs "$RUNNER_TEMP/old"
          docker run --rm --read-only --network none --user 0 \
            -v "$RUNNER_TEMP/old:/old:ro" -v "$RUNNER_TEMP/new:/new" \
            volward:test copier pull --source /old --target /new
          diff -r "$RUNNER_TEMP/old" "$RUNNER_TEMP/new"

  publish:
    if: github.ref_type == 'tag' && vars.IMAGE_REGISTRY != ''
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ vars.IMAGE_USER || github.actor }}
          password: ${{ secrets.IMAGE_PASSWORD || github.token }}
      - env:
          REPOSITORY: ${{ vars.IMAGE_REGISTRY }}/${{ vars.IMAGE_NAME || github.repository }}
        run: |
          docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 \
            -t "${REPOSITORY,,}:${GITHUB_REF_NAME#v}" --push .
