#!/bin/sh
. examples/shell/lock.sh

serve() {
    case $1 in
        acquire) new=$(lock_acquire "$2" "$3" "$4") || return ;;
        extend) new=$(lock_extend "$lease" "$2") || return ;;
        show) new=$lease ;;
        release)
            lock_release "$lease" && echo released
            return
            ;;
    esac
    lease=$new
    echo "held ${lease%% *} $(lock_fence "$lease") $(lock_remaining_ms "$lease")"
}

tab=$(printf '\t')
while IFS=$tab read -r verb first second third; do
    serve "$verb" "$first" "$second" "$third" </dev/null
    case $? in
        0) ;;
        75) echo busy ;;
        69) echo noquorum ;;
        76) echo lost ;;
        *) echo error ;;
    esac
done
