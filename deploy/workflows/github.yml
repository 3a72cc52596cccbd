# Copy to .github/workflows/volumes.yml.
#
# Variables: NOMAD_ADDR, and VOLWARD_PACKAGE (what pip installs, such as git+https://…/volward@TAG).
#            Set VOLWARD_OPERATOR to "true" if `volward run` applies, and this should only wait.
#            Set VOLWARD_PRUNE to "true" if a removed file should remove its volume. With the
#            operator, give its job the same: -var prune=true.
#            Set VOLWARD_ENVIRONMENTS to "staging prod" to plan both, and to apply them in that order.
# Secrets:   NOMAD_DIFF_TOKEN (policies/diff.hcl). Without the operator also NOMAD_APPLY_TOKEN
#            (policies/apply.hcl), in the environment "volumes", open to the main branch only,
#            and for messages VOLWARD_NOTIFY.
#
# Where prod has a cluster of its own, add the variable NOMAD_ADDR_PROD, and the secrets with _PROD
# at their ends. For an environment of another name, copy the lines that have _PROD.
name: volumes

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
  NOMAD_ADDR_PROD: ${{ vars.NOMAD_ADDR_PROD }}
  PACKAGE: ${{ vars.VOLWARD_PACKAGE }}
  VOLUMES: volumes
  VOLWARD_ENVIRONMENTS: ${{ vars.VOLWARD_ENVIRONMENTS }}
  VOLWARD_PRUNE: ${{ vars.VOLWARD_PRUNE }}
  VOLWARD_FORGE: github
  VOLWARD_FORGE_URL: ${{ github.api_url }}/repos/${{ github.repository }}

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
          NOMAD_TOKEN_PROD: ${{ secrets.NOMAD_DIFF_TOKEN_PROD }}
          VOLWARD_FORGE_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          code=0
          volward each diff "$VOLUMES" --format markdown > plan.md || code=$?
          if [ -s plan.md ]; then volward comment "$NUMBER" plan.md; fi
          [ "$code" -le 1 ]

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: volumes
    concurrency: volumes
    permissions:
      contents: read
      statuses: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: pipx install "$PACKAGE"
      - if: vars.VOLWARD_OPERATOR != 'true'
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_APPLY_TOKEN }}
          NOMAD_TOKEN_PROD: ${{ secrets.NOMAD_APPLY_TOKEN_PROD }}
          VOLWARD_FORGE_TOKEN: ${{ github.token }}
          VOLWARD_NOTIFY: ${{ secrets.VOLWARD_NOTIFY }}
        run: volward each apply "$VOLUMES" --copy-wait 30m
      - if: vars.VOLWARD_OPERATOR == 'true'
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_DIFF_TOKEN }}
          NOMAD_TOKEN_PROD: ${{ secrets.NOMAD_DIFF_TOKEN_PROD }}
        run: volward each status --wait "$GITHUB_SHA"
