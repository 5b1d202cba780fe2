# shellcheck shell=bash
# What the scripts share. Source it; it leaves the shell in the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Progress goes to stderr, so that stdout holds only a script's result.
say() {
    echo "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

# Prints the comment that opens the calling script, and exits as for bad usage.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "scripts/${0##*/}" >&2
    exit 2
}

cache_dir() {
    local dir=${XDG_CACHE_HOME:-$HOME/.cache}/wallet-identity-sync
    mkdir -p "$dir" && echo "$dir"
}

# Prints the directory of PostgreSQL's server programs, which Debian keeps off the PATH.
postgres_bin() {
    local initdb=${POSTGRES_BIN:+$POSTGRES_BIN/initdb}
    [[ -n $initdb ]] || initdb=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -1)
    [[ -n $initdb ]] && dirname "$(realpath "$initdb")"
}

# build_worker dev|release: builds the binary and prints its path, wherever Cargo put it.
build_worker() {
    cargo build --locked --profile "$1" --message-format=json-render-diagnostics | jq -r '.executable // empty'
}

# wait_until SECONDS COMMAND...: fails if the command has not succeeded by then.
wait_until() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}
