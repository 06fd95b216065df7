# shellcheck shell=bash
# Installs missing programs. Source this file; it may extend PATH.

tools="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/target/tools"

have() {
    command -v "$1" >/dev/null
}

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...
apt_install() {
    have apt-get && { [[ $EUID -eq 0 ]] || have sudo; } || return 1
    echo "Installing $* with apt" >&2
    # One broken source fails the update, and the package may well be in another.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

# brew_install FORMULA...
brew_install() {
    have brew || return 1
    echo "Installing $* with Homebrew" >&2
    brew install "$@" >&2
}

# conda_install FOLDER SPEC...
# Installs into $tools/FOLDER, once, and leaves PATH alone so that versions can sit side by side.
conda_install() {
    local prefix="$tools/$1"
    shift
    [[ -e $prefix/.installed ]] && return
    have micromamba || return 1
    echo "Installing $* with micromamba into $prefix" >&2
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "$@" >&2 && touch "$prefix/.installed"
}

# need PROGRAM APT_PACKAGE BREW_FORMULA CONDA_SPEC
# Puts PROGRAM on PATH by the first way that works, or exits. A "-" rules a way out.
need() {
    local program=$1 apt=$2 brew=$3 conda=$4
    PATH="$PATH:$tools/$program/bin"
    have "$program" && return
    echo "$program is not on PATH" >&2
    [[ $apt != - ]] && apt_install "$apt" && have "$program" && return
    [[ $brew != - ]] && brew_install "$brew" && have "$program" && return
    [[ $conda != - ]] && conda_install "$program" "$conda" && have "$program" && return
    echo "Could not install $program with apt, Homebrew or micromamba: install it and run again" >&2
    exit 1
}

# Puts PostgreSQL's server programs on PATH, which Debian keeps off it.
need_postgres() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || have initdb || apt_install postgresql || true
    PATH="$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH"
    need initdb - - postgresql
}
