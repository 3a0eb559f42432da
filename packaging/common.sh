# shellcheck shell=bash
# Sourced by the scripts that make a package. It gives them a scratch folder, and says what they all agree on.

umask 022
export LC_ALL=C.UTF-8 TZ=UTC
repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/env.sh
. "$repository/scripts/env.sh"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
maintainer="${DEBFULLNAME:-syndic-relay maintainers} <${DEBEMAIL:-maintainers@syndic-relay.example}>"
# Each date in a package is that of the commit or, outside a checkout, of the manifest.
: "${SOURCE_DATE_EPOCH:=$(git -C "$repository" log -1 --format=%ct 2>/dev/null || stat -c %Y "$repository/Cargo.toml")}"
export SOURCE_DATE_EPOCH version maintainer

# arch_of BINARY
arch_of() {
    case $(readelf --file-header "$1") in
        *X86-64*) echo x86_64 ;;
        *AArch64*) echo aarch64 ;;
        *) uname -m ;;
    esac
}

# stage BINARY NATIVE ROOT: lays out the files of a package. NATIVE is a relay that can run here.
stage() {
    local binary=$1 native=$2 root=$3
    local share=$root/usr/share doc=$root/usr/share/doc/syndic-relay place
    install -D "$binary" "$root/usr/bin/syndic-relay"
    install -D "$repository/packaging/link-logrotate" -t "$root/usr/libexec/syndic-relay"
    install -D -m 644 "$repository/packaging/syndic-relay.service" -t "$root/usr/lib/systemd/system"
    install -D -m 644 "$repository/packaging/logrotate" -t "$root/etc/syndic-relay"
    install -D -m 644 "$repository"/{CHANGELOG.md,LICENSE} "$repository"/docs/*.md -t "$doc"
    "$repository/packaging/copyright" "$binary" "$(arch_of "$binary")" >"$doc/copyright"
    "$native" man "$share/man/man1"
    gzip -9n "$share"/man/man1/*
    for place in bash:bash-completion/completions/syndic-relay zsh:zsh/vendor-completions/_syndic-relay \
        fish:fish/vendor_completions.d/syndic-relay.fish; do
        mkdir -p "$(dirname "$share/${place#*:}")"
        "$native" completions "${place%%:*}" >"$share/${place#*:}"
    done
    find "$root" -exec touch --date="@$SOURCE_DATE_EPOCH" {} +
}
