#!/bin/sh
# Git's clean filter for guarded files: $1 is the path, and $2 the guard.
#
# A mask is not the user's file, and git cannot replace a covered file when it switches branches.
# For either, git is given the version that it has staged already, and so sees no change.
first=/dev/sandbox/held/first$(pwd -P)/$1

is_read_only() { [ ! -w "$1" ] && [ -n "$(find "./$1" -prune -perm -u+w 2> /dev/null)" ]; }
is_stored() { git cat-file -e "$1" 2> /dev/null; }
keep_staged() {
    cat > /dev/null
    exec git cat-file blob "$staged"
}

[ -f "$first" ] || is_read_only "$1" || exec cat
staged=$(git rev-parse --quiet --verify ":0:$1")
if [ "$2" = mask ] && is_read_only "$1"; then
    # A stash goes on to reset each file whose size or time differs from what the index has.
    case $GIT_INDEX_FILE in
    *.stash.*) [ -n "$staged" ] && (unset GIT_INDEX_FILE && git update-index -- "$1") < /dev/null >&2 ;;
    esac
    [ -n "$staged" ] && keep_staged
    echo "sandbox: $1 is masked, so it cannot be staged from inside the sandbox" >&2
    exit 1
fi
[ -n "$staged" ] || exec cat

# What git has stored already is another commit's version. An edit counts if it began from the
# staged version: the one that the run began with, or one that was staged through here.
now=$(git hash-object --no-filters -- "$1")
is_stored "$now" && keep_staged
[ -f "$first" ] || exec cat
began=$(git hash-object --no-filters -- "$first")
if [ "$staged" = "$began" ] || [ -e "/dev/sandbox/held/git/$staged" ] || ! is_stored "$began"; then
    : > "/dev/sandbox/held/git/$now"
    exec cat
fi
echo "sandbox: $1 is held and is from another commit, so your edit of it is not staged" >&2
keep_staged
