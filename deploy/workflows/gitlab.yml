# Include in .gitlab-ci.yml.
#
# Variables: NOMAD_ADDR, and VOLWARD_PACKAGE (what pip installs, such as git+https://…/volward@TAG).
#            Set VOLWARD_OPERATOR to "true" if `volward run` applies, and this should only wait.
#            Set VOLWARD_PRUNE to "true" if a removed file should remove its volume. With the
#            operator, give its job the same: -var prune=true.
#            Set VOLWARD_ENVIRONMENTS to "staging prod" to plan both, and to apply them in that order.
# Masked:    NOMAD_DIFF_TOKEN (policies/diff.hcl), and COMMENT_TOKEN (a project token with api).
# Protected: without the operator, NOMAD_APPLY_TOKEN (policies/apply.hcl), and for messages
#            VOLWARD_NOTIFY.
#
# Turn off the project's ci_allow_fork_pipelines_to_run_in_parent_project. With it, a member can run
# a fork's pipeline here, with the masked variables and the fork's own edit of this file.
#
# Where prod has a cluster of its own, add NOMAD_ADDR_PROD, and the tokens with _PROD at their ends.
# For an environment of another name, copy the words that have _PROD.
.volward:
  image: python:3.11-bookworm
  variables:
    GIT_DEPTH: "0" # volward looks for the last applied commit
    VOLUMES: volumes
  before_script:
    - pip install "$VOLWARD_PACKAGE"

# A fork's files are only validated, and only in the fork's own project, which has no token of yours.
volumes:validate:
  extends: .volward
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID && $VOLWARD_PACKAGE
  script:
    - volward validate "$VOLUMES"

volumes:plan:
  extends: .volward
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  script:
    # Plan the merge: a branch that is behind would seem to remove what came since.
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - git -c user.name=volward -c user.email=volward@localhost merge --no-edit FETCH_HEAD
    - volward validate "$VOLUMES"
    - |
      code=0
      export NOMAD_TOKEN="$NOMAD_DIFF_TOKEN" NOMAD_TOKEN_PROD="$NOMAD_DIFF_TOKEN_PROD"
      volward each diff "$VOLUMES" --format markdown > plan.md || code=$?
      if [ -s plan.md ]; then
        VOLWARD_FORGE_TOKEN="$COMMENT_TOKEN" volward comment "$CI_MERGE_REQUEST_IID" plan.md \
          --forge gitlab --forge-url "$CI_API_V4_URL/projects/$CI_PROJECT_ID"
      fi
      [ "$code" -le 1 ]

volumes:apply:
  extends: .volward
  resource_group: volumes
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - |
      if [ "$VOLWARD_OPERATOR" = true ]; then
        export NOMAD_TOKEN="$NOMAD_DIFF_TOKEN" NOMAD_TOKEN_PROD="$NOMAD_DIFF_TOKEN_PROD"
        volward each status --wait "$CI_COMMIT_SHA"
      else
        export NOMAD_TOKEN="$NOMAD_APPLY_TOKEN" NOMAD_TOKEN_PROD="$NOMAD_APPLY_TOKEN_PROD"
        # No --forge: GitLab counts a status into this pipeline, which a pending one would hold up.
        volward each apply "$VOLUMES" --copy-wait 30m
      fi
