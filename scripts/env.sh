# shellcheck shell=bash
# Sourced by the scripts here, or by hand: puts cargo, pytest, ruff and mypy on PATH.

# tests/harness/releases.py has the same rule.
if [ -z "${SYNDIC_RELAY_CACHE:-}" ]; then
    if [ "$(id -u)" = 0 ]; then
        SYNDIC_RELAY_CACHE=/var/cache/syndic-relay-tests
    else
        SYNDIC_RELAY_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/syndic-relay-tests
    fi
fi
export SYNDIC_RELAY_CACHE
export PATH="$SYNDIC_RELAY_CACHE/tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$SYNDIC_RELAY_CACHE/bin"
