# Copy to .forgejo/workflows/volumes.yml, or for Gitea to .gitea/workflows/. The runner's image
# should be Debian 12 or later, with node, git and python3.
#
# Variables: NOMAD_ADDR, and VOLWARD_PACKAGE (what pip installs, such as git+https://…/volward@TAG).
#            Set VOLWARD_OPERATOR to "true" if `volward run` applies, and this should only wait.
#            Set VOLWARD_PRUNE to "true" if a removed file should remove its volume. With the
#            operator, give its job the same: -var prune=true.
#            Set VOLWARD_ENVIRONMENTS to "staging prod" to plan both, and to apply them in that order.
# Secrets:   NOMAD_DIFF_TOKEN (policies/diff.hcl). Without the operator also NOMAD_APPLY_TOKEN
#            (policies/apply.hcl), which anyone who can push a branch can then use, and for
#            messages VOLWARD_NOTIFY.
#
# Where prod has a cluster of its own, add the variable NOMAD_ADDR_PROD, and the secrets with _PROD
# at their ends. For an environment of another name, copy the lines that have _PROD.
name: volumes

on:
  pull_request:
  push:
    branches: [main]

env:
  NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
  NOMAD_ADDR_PROD: ${{ vars.NOMAD_ADDR_PROD }}
  PACKAGE: ${{ vars.VOLWARD_PACKAGE }}
  VOLUMES: volumes
  VOLWARD_ENVIRONMENTS: ${{ vars.VOLWARD_ENVIRONMENTS }}
  VOLWARD_PRUNE: ${{ vars.VOLWARD_PRUNE }}
  VOLWARD_FORGE: gitea
  VOLWARD_FORGE_URL: ${{ github.server_url }}/${{ github.repository }}

jobs:
  volumes:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # volward looks for the last applied commit
      - name: Install
        run: |
          python3 -m ensurepip --version || { apt-get update && apt-get install -y python3-venv; }
          home=$(mktemp -d)
          python3 -m venv "$home"
          "$home/bin/pip" install --quiet "$PACKAGE"
          echo "$home/bin" >> "$GITHUB_PATH"
      - if: github.event_name == 'pull_request'
        name: Validate
        env:
          TARGET: ${{ github.base_ref }}
        run: |
          # Plan the merge: a branch that is behind would seem to remove what came since.
          git -c user.name=volward -c user.email=volward@localhost merge --no-edit "origin/$TARGET"
          volward validate "$VOLUMES"
      # A fork's files are only validated, and get no token.
      - if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
        name: Plan, and comment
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
      - if: github.event_name == 'push' && vars.VOLWARD_OPERATOR != 'true'
        name: Apply
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_APPLY_TOKEN }}
          NOMAD_TOKEN_PROD: ${{ secrets.NOMAD_APPLY_TOKEN_PROD }}
          VOLWARD_FORGE_TOKEN: ${{ github.token }}
          VOLWARD_NOTIFY: ${{ secrets.VOLWARD_NOTIFY }}
        run: volward each apply "$VOLUMES" --copy-wait 30m
      - if: github.event_name == 'push' && vars.VOLWARD_OPERATOR == 'true'
        name: Wait for the operator
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_DIFF_TOKEN }}
          NOMAD_TOKEN_PROD: ${{ secrets.NOMAD_DIFF_TOKEN_PROD }}
        run: volward each status --wait "$GITHUB_SHA"
