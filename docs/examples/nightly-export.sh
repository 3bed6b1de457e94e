#!/bin/sh
# Exports an environment into a folder of a git clone, and commits it with the list of changes as the message.
# Usage: nightly-export.sh ENVIRONMENT FOLDER, as in: nightly-export.sh PRD models
set -eu
datasphere-backend export "$1" "$2"
git -C "$2" add --all .
if git -C "$2" diff --cached --quiet -- .; then
  exit 0
fi
changes=$(datasphere-mcp --files "$2" call list_changes since=HEAD limit=100)
printf 'Export %s\n\n%s\n' "$1" "$changes" | git -C "$2" commit --quiet --file - -- .
