#!/bin/sh
# Usage: once.sh NAME COMMAND...
# Runs COMMAND unless another machine is running it, or it has succeeded in the last week.
set -eu
name=$1
shift

# shellcheck disable=SC2016 # The inner shell expands these, with what `run` puts in its environment.
exec redlock-proxy run "$name" --url "$REDLOCK_URL" -- sh -euc '
    fenced() {
        redis-cli -e --no-auth-warning -u "$REDLOCK_URL" FENCED "$REDLOCK_NAME" "$REDLOCK_FENCE" "$@"
    }
    finished=$(fenced EXISTS "done:$REDLOCK_NAME")
    [ "$finished" = 0 ] || exit 0
    "$@"
    fenced SET "done:$REDLOCK_NAME" 1 EX 604800 >/dev/null
' once "$@"
