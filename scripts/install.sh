# shellcheck shell=sh
# Installs system packages for the other scripts, which source it. It leaves no new service
# running or enabled.

# Debian puts nutcracker where only root's PATH looks.
PATH=$PATH:/usr/sbin:/sbin

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "error: $*"
    exit 1
}

have() {
    command -v "$1" >/dev/null 2>&1
}

# start_beside LOG COMMAND...: runs it on the processor time that the caller leaves idle.
start_beside() {
    beside_log=$1
    shift
    mkdir -p "$(dirname "$beside_log")"
    nice -n 19 "$@" >"$beside_log" 2>&1 &
    beside_id=$!
}

# Waits for that command, prints its output and returns its status.
finish_beside() {
    beside_status=0
    wait "$beside_id" || beside_status=$?
    cat "$beside_log"
    return "$beside_status"
}

need_rust() {
    have cargo || die "cargo is not on the PATH. Install Rust from https://rustup.rs, then try again."
}

need_redis() {
    have redis-server || have valkey-server || need redis-server
    have redis-cli || have valkey-cli || need redis-cli
}

# need PROGRAM...: installs those that are not on the PATH.
need() {
    missing=
    for program in "$@"; do
        have "$program" || missing="$missing $program"
    done
    [ -n "$missing" ] || return 0

    manager=$(package_manager) ||
        die "found none of apt-get, dnf, apk and brew. Install these, then try again:$missing"
    packages=$(for program in $missing; do package_of "$program" "$manager"; done | sort -u | xargs)
    say "Missing:$missing. Installing with $manager: $packages"
    # shellcheck disable=SC2086 # One word per package.
    install_packages $packages ||
        die "$manager could not install: $packages. Install these, then try again:$missing"
}

# need_node_packages FOLDER: installs what that folder's package-lock.json names.
need_node_packages() {
    have node || need nodejs
    need npm
    [ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] ||
        die "this needs Node.js 20 or later. Put it on the PATH, then try again."
    cmp -s "$1/package-lock.json" "$1/node_modules/installed.json" && return
    (cd "$1" && npm ci --silent --ignore-scripts --no-audit --no-fund &&
        cp package-lock.json node_modules/installed.json)
}

# need_from_pypi PROGRAM VERSION [REQUIREMENT]: installs the package of that name under target/,
# and puts the program on the PATH.
need_from_pypi() {
    tools=$PWD/target/tools
    venv=$tools/$1-$2
    if [ ! -x "$venv/bin/$1" ]; then
        need python3
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        say "Installing $1 $2 from PyPI into $venv"
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check "$1==$2" ${3:+"$3"}
    fi
    # A link, so that the environment's own python stays off the PATH.
    mkdir -p "$tools/bin"
    ln -sf "$venv/bin/$1" "$tools/bin"
    PATH=$tools/bin:$PATH
}

# install_packages PACKAGE...: by the names that this system's package manager uses.
install_packages() {
    case $(package_manager) in
        apt-get) apt_install "$@" ;;
        dnf) as_root dnf install -y "$@" ;;
        apk) as_root apk add "$@" ;;
        brew) brew install "$@" ;;
        *) return 1 ;;
    esac
}

package_manager() {
    for candidate in apt-get dnf apk brew; do
        if have "$candidate"; then
            echo "$candidate"
            return 0
        fi
    done
    return 1
}

# package_of PROGRAM MANAGER
package_of() {
    case $1:$2 in
        redis-server:apt-get) echo redis-server ;;
        redis-*:apt-get) echo redis-tools ;;
        redis-*) echo redis ;;
        etcd:apt-get) echo etcd-server ;;
        luacheck:apt-get) echo lua-check ;;
        shellcheck:dnf) echo ShellCheck ;;
        nutcracker:apk) echo twemproxy ;;
        # Newer releases of Debian split it from the server.
        promtool:apt-get) apt-cache show promtool 2>/dev/null | grep -q . && echo promtool || echo prometheus ;;
        promtool:*) echo prometheus ;;
        setsid:* | setpriv:* | unshare:*) echo util-linux ;;
        objdump:* | strip:*) echo binutils ;;
        dpkg-deb:*) echo dpkg ;;
        ip:dnf) echo iproute ;;
        ip:*) echo iproute2 ;;
        c++:dnf) echo gcc-c++ ;;
        c++:*) echo g++ ;;
        docker-compose:apk) echo docker-cli-compose ;;
        systemd-analyze:*) echo systemd ;;
        *) echo "$1" ;;
    esac
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo. Run it as root, then try again: $*"
    fi
}

# Debian's packages, unlike the others, start and enable their services. A policy file prevents
# the start, and the subshell's trap undoes the rest even if the install is interrupted.
apt_install() (
    # Scripts that run side by side take turns.
    exec 9</etc/apt
    flock 9
    policy=/usr/sbin/policy-rc.d
    own_policy=false
    before=$(apt_installed)
    trap 'apt_disable_new_services "$before"; if $own_policy; then as_root rm -f "$policy"; fi' EXIT
    trap 'exit 1' HUP INT TERM
    if [ ! -e "$policy" ]; then
        printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null || exit
        own_policy=true
        as_root chmod 755 "$policy"
    fi
    # One unreachable source fails the update, though the others may have the packages.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
        install -y -qq --no-install-recommends "$@" >&2
)

apt_installed() {
    dpkg-query -W -f '${db:Status-Status} ${binary:Package}\n' | sed -n '/^not-installed /d; /^config-files /d; s/^[^ ]* //p'
}

# apt_disable_new_services PACKAGES_BEFORE
apt_disable_new_services() {
    # The units in systemd's own package are the init system, not services.
    for package in $(apt_installed | grep -vxF -e "$1" -e systemd); do
        for file in $(dpkg-query -L "$package"); do
            disable_service "$file" >/dev/null 2>&1 || say "warning: could not disable $file"
        done
    done
}

# disable_service FILE: does nothing unless the file defines a service.
disable_service() {
    case $1 in
        *@.*) ;;
        /etc/init.d/*) as_root update-rc.d "${1##*/}" disable ;;
        */systemd/system/*.service | */systemd/system/*.socket | */systemd/system/*.timer)
            if [ -d /run/systemd/system ]; then
                as_root systemctl disable --now "${1##*/}"
            else
                as_root env DPKG_MAINTSCRIPT_PACKAGE="$package" deb-systemd-helper disable "${1##*/}"
            fi
            ;;
    esac
}
