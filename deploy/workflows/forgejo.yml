# Copy to .forgejo/workflows/volumes.yml, or for Gitea to .gitea/workflows/. The runner's image
# should be Debian 12 or later, with node, git and curl.
#
# Variables: NOMAD_ADDR, and VOLWARD_PACKAGE (what pip installs, such as git+https://…/volward@TAG).
#            Set VOLWARD_OPERATOR to "true" if `volward run` applies, and this should only wait.
# Secrets:   NOMAD_DIFF_TOKEN (policies/diff.hcl). Without the operator also NOMAD_APPLY_TOKEN
#            (policies/apply.hcl), which anyone who can push a branch can then use.
name: volumes

on:
  pull_request:
  push:
    branches: [main]

env:
  NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
  PACKAGE: ${{ vars.VOLWARD_PACKAGE }}
  PIPX_BIN_DIR: /usr/local/bin
  VOLUMES: volumes

jobs:
  volumes:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # volward looks for the last applied commit
      - run: apt-get update && apt-get install -y pipx jq && pipx install "$PACKAGE"
      - if: github.event_name == 'pull_request'
        name: Validate, plan, and comment
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_DIFF_TOKEN }}
          FORGE_TOKEN: ${{ github.token }}
          COMMENTS: ${{ github.api_url }}/repos/${{ github.repository }}/issues/${{ github.event.pull_request.number }}/comments
          TARGET: ${{ github.base_ref }}
        run: |
          # Plan the merge: a branch that is behind would seem to remove what came since.
          git -c user.name=volward -c user.email=volward@localhost merge --no-edit "origin/$TARGET"
          volward validate "$VOLUMES"
          code=0
          volward diff "$VOLUMES" --prune --format markdown > plan.md || code=$?
          if [ -s plan.md ]; then
            jq -Rs '{body: .}' plan.md > comment.json
            printf 'Authorization: token %s' "$FORGE_TOKEN" |
              curl -fsS -o /dev/null -H @- --json @comment.json "$COMMENTS"
          fi
          [ "$code" -le 1 ]
      - if: github.event_name == 'push' && vars.VOLWARD_OPERATOR != 'true'
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_APPLY_TOKEN }}
        run: volward apply "$VOLUMES" --prune --copy-wait 30m
      - if: github.event_name == 'push' && vars.VOLWARD_OPERATOR == 'true'
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_DIFF_TOKEN }}
        run: volward status --wait "$GITHUB_SHA"
