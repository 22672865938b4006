# shellcheck shell=sh
# Locks through redlock-proxy at $REDLOCK_URL, with redis-cli 6.2 or later, on Linux.
#
#     lease=$(lock_acquire orders 10000 30000) || exit
#     lease=$(lock_extend "$lease" 10000) || exit
#     lock_release "$lease"
#
# A lease is the line "TOKEN FENCE DEADLINE NAME". Statuses: 75 busy, 69 no quorum, 76 lost, and
# 1 for other errors. Each function is a subshell, so it sets none of your variables.

# lock_acquire NAME TTL_MS [WAIT_MS]: prints a lease.
lock_acquire() (
    sent=$(lock_now_ms)
    id=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
    reply=$(lock_call "${3:-0}" LOCK "$1" "$2" WAIT "${3:-0}" ID "$id" OWNER "$(uname -n):$$") || exit
    [ -n "$reply" ] || exit 75
    # shellcheck disable=SC2086 # Splits the reply: token, validity, fence and time waited.
    set -- "$1" "$2" $reply
    granted="$3 $5 $((sent + $6 + $4)) $1"
    # Clocks drift over a long wait, so take a fresh deadline.
    if [ $(($(lock_now_ms) - sent)) -gt 1000 ]; then
        lock_extend "$granted" "$2"
    else
        printf '%s\n' "$granted"
    fi
)

# lock_extend LEASE TTL_MS: makes it last at least that long from now, and prints the new lease.
lock_extend() (
    token=${1%% *} name=${1#* * * } sent=$(lock_now_ms)
    validity=$(lock_call 0 EXTEND "$name" "$token" "$2" RESET) || exit
    [ "$validity" -gt 0 ] || exit 76
    printf '%s\n' "$token $(lock_fence "$1") $((sent + validity)) $name"
)

# lock_release LEASE
lock_release() (
    released=$(lock_call 0 UNLOCK "${1#* * * }" "${1%% *}") || exit
    [ "$released" = 1 ] || exit 76
)

# lock_fence LEASE
lock_fence() (
    rest=${1#* }
    echo "${rest%% *}"
)

# lock_remaining_ms LEASE: stop before this reaches 0. The clock may be a tick of 10 ms behind.
lock_remaining_ms() (
    rest=${1#* * }
    left=$((${rest%% *} - $(lock_now_ms) - 10))
    echo $((left > 0 ? left : 0))
)

# Unlike `date`, this clock never jumps.
lock_now_ms() {
    awk '{ printf "%.0f\n", $1 * 1000 }' /proc/uptime
}

# lock_call WAIT_MS COMMAND...: sends it again if the connection fails. The lock's ID makes that safe.
lock_call() (
    seconds=$(($1 / 1000 + 5))
    shift
    for _ in first second; do
        if reply=$(timeout "$seconds" redis-cli -e --no-auth-warning -u "$REDLOCK_URL" "$@" 2>&1); then
            printf '%s\n' "$reply"
            exit
        fi
        # An error from the proxy starts with a code, such as ERR.
        case $reply in [[:upper:]][[:upper:]]*) break ;; esac
    done
    printf '%s\n' "$1: ${reply:-no answer in $seconds s}" >&2
    case $reply in NOQUORUM*) exit 69 ;; *) exit 1 ;; esac
)
