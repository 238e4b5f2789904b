#!/usr/bin/env bash
# Puts a rules file in force as live rules, from a CI job. The admin token is in RLTBE_ADMIN_TOKEN.
# Usage: deploy-rules.sh RULES URL [PARAMETER], where PARAMETER is dry_run=1 or guard=10min, for example.
set -euo pipefail

json=$(rltbe json "$1")
curl --silent --show-error --fail-with-body --retry 3 --request PUT "$2/.rltbe/rules?${3:-}" \
  --url-query "note=$(git log -1 --format='%h %<(200,trunc)%s' | sed 's/ *$//')" \
  --header @<(printf 'Authorization: Bearer %s' "$RLTBE_ADMIN_TOKEN") \
  --data-binary @- <<<"$json"
