# shellcheck shell=bash
# What every scenario's script starts with.
set -euo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
trap 'jobs -p | xargs --no-run-if-empty kill 2> /dev/null || true' EXIT

# With these, the same work gives the same commits and archives.
export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
export SOURCE_DATE_EPOCH=1700000000 GIT_EDITOR=true
export npm_config_update_notifier=false npm_config_offline=true npm_config_audit=false

# put FILE LINE...
put() {
    [[ $1 != */* ]] || mkdir -p "${1%/*}"
    printf '%s\n' "${@:2}" > "$1"
}

# program FILE LINE...
program() {
    put "$1" '#!/bin/sh' "${@:2}"
    chmod +x "$1"
}

# save MESSAGE
save() {
    git add -A
    git commit -qm "$1"
}

# `set -e` takes no notice of `! COMMAND`.
fails() {
    if "$@"; then
        echo "succeeded: $*" >&2
        return 1
    fi
}

# Repeats a command until it succeeds. The deadline only keeps a broken test from hanging.
await() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.02
    done
}

# Stops until the user has done their part; see `Pair::meanwhile`.
pause() {
    : > .paused
    await test ! -e .paused
}

# remote NAME: a bare copy of the repository, in an ignored directory.
remote() {
    git clone -q --bare . ".remotes/$1.git"
    git -C ".remotes/$1.git" remote remove origin
}

origin() {
    remote origin
    git remote add origin "$PWD/.remotes/origin.git"
    git push -qu origin main > /dev/null
}

# Git refuses submodules from a path unless it is told otherwise.
submodule() {
    git -c protocol.file.allow=always submodule --quiet "$@"
}

# library [PATH]: an origin, and a submodule at PATH or `lib` whose remote lies beside that.
library() {
    origin
    git init -q .remotes/lib
    (cd .remotes/lib && put lib.c 'int one;' && save one)
    submodule add ../lib "${1:-lib}"
    save 'Add the library'
}

# Leaves the submodule as a plain clone has it.
forget_library() {
    submodule deinit --all
    rm -rf .git/modules
}
