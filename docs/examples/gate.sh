#!/bin/sh
# Prints the review of a branch as Markdown. Exits with 3 if it breaks something, or a file cannot be read.
# Usage: gate.sh FOLDER BASE, as in: gate.sh models origin/main
exec datasphere-mcp --files "$1" call list_changes "since=$2" \
  --markdown --fail-on breaks,malformed,conflicting_files,denied,before_history
