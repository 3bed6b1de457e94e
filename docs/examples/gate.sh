#!/bin/sh
# Prints the review of a branch as Markdown. Exits with 3 if the branch breaks something or damages a file.
# Usage: gate.sh FOLDER BASE, as in: gate.sh models origin/main
exec datasphere-mcp --files "$1" call list_changes "since=$2" \
  --markdown --fail-on breaks,malformed,conflicting_files
