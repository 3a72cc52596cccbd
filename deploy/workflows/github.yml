# Copy to .github/workflows/volumes.yml.
#
# Variables: NOMAD_ADDR, and VOLWARD_PACKAGE (what pip installs, such as git+https://…/volward@TAG).
#            Set VOLWARD_OPERATOR to "true" if `volward run` applies, and this should only wait.
# Secrets:   NOMAD_DIFF_TOKEN (policies/diff.hcl). Without the operator also NOMAD_APPLY_TOKEN
#            (policies/apply.hcl), in the environment "volumes", open to the main branch only.
name: volumes

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
  PACKAGE: ${{ vars.VOLWARD_PACKAGE }}
  VOLUMES: volumes

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # volward looks for the last applied commit
      - run: pipx install "$PACKAGE"
      - run: volward validate "$VOLUMES"
      - name: Plan, and comment
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_DIFF_TOKEN }}
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          code=0
          volward diff "$VOLUMES" --prune --format markdown > plan.md || code=$?
          if [ -s plan.md ]; then
            gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none
          fi
          [ "$code" -le 1 ]

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: volumes
    concurrency: volumes
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: pipx install "$PACKAGE"
      - if: vars.VOLWARD_OPERATOR != 'true'
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_APPLY_TOKEN }}
        run: volward apply "$VOLUMES" --prune --copy-wait 30m
      - if: vars.VOLWARD_OPERATOR == 'true'
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_DIFF_TOKEN }}
        run: volward status --wait "$GITHUB_SHA"
