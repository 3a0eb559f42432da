# shellcheck shell=bash
# Sourced, from the repository's root, by the scripts that install what is missing.

# shellcheck source=scripts/env.sh
. scripts/env.sh
cache=$SYNDIC_RELAY_CACHE
# The Python of new virtualenvs.
python=python3

say() { echo "setup: $*" >&2; }
has() { command -v "$1" >/dev/null; }

retry() {
    for pause in 5 20; do
        "$@" && return
        say "trying again in $pause s: $*"
        sleep "$pause"
    done
    "$@"
}

apt_get() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    retry "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"
}

install_packages() {
    if ! has apt-get; then
        say "no apt-get here; see to it that the equivalents of these are installed: $*"
        return
    fi
    local missing=()
    for package; do
        if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "installing ${missing[*]}"
    apt_get update
    apt_get install -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_rust() {
    has cargo && return
    say "installing Rust with rustup"
    retry curl --proto '=https' -fsS -o "$cache/rustup-init.sh" https://sh.rustup.rs
    sh "$cache/rustup-init.sh" -q -y --no-modify-path
}

install_tools() {
    "$1/bin/pip" install -q --disable-pip-version-check "${@:2}"
}

# make_virtualenv NAME INSTALLER ARGUMENT...: the stamp is written last, so a broken run is made good.
make_virtualenv() {
    local folder=$cache/$1 installer=$2
    shift 2
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
    say "preparing $folder"
    [ -x "$folder/bin/pip" ] || "$python" -m venv "$folder"
    retry "$installer" "$folder" "$@"
    echo "$*" >"$folder/installed"
}

# Waits until no other script is installing anything.
take_lock() {
    umask 022
    mkdir -p "$cache"
    exec 9>"$cache/lock"
    flock 9
}
