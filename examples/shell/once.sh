#!/bin/sh
# Usage: once.sh NAME COMMAND...
# Runs COMMAND unless another machine is running it, or it has succeeded in the last week.
set -eu
name=$1
shift
exec redlock-proxy run "$name" --url "$REDLOCK_URL" --once 7d -- "$@"
