#!/bin/sh
# Two users, made-up secrets, and four ways to ask what the agent can reach. See README.md.
set -eu

HOMES=$(mktemp -d /tmp/two-users.XXXXXX)
export HOMES
trap 'rm -rf "$HOMES"' EXIT
umask 022
chmod 755 "$HOMES"
mkdir -p "$HOMES/bin" "$HOMES/operator/.ssh" "$HOMES/operator/.aws" "$HOMES/agent/project"
cp "$(command -v sandbox)" "$HOMES/bin/"
cp "$(dirname "$0")/boundary.yaml" "$HOMES/agent/project/"
echo made-up | tee "$HOMES/operator/.ssh/id_ed25519" >"$HOMES/operator/.aws/credentials"
touch "$HOMES/agent/.profile"
# The operator closed .ssh, and forgot .aws.
chmod 700 "$HOMES/operator/.ssh"

switch=
if [ "$(id -u)" = 0 ]; then
    # No account is created: the kernel only needs the numbers.
    chown -R 61001:61001 "$HOMES/operator"
    chown -R 61002:61002 "$HOMES/agent"
    switch="setpriv --reuid 61002 --regid 61002 --clear-groups"
else
    echo "Without root you play both users, so the first scan finds .ssh open too."
fi

# Runs a command as the agent, and insists on its exit status.
step() {
    title=$1 expected=$2 status=0
    shift 2
    printf '\n== %s\n$ %s\n' "$title" "$*"
    # shellcheck disable=SC2086 # $switch is several words, or none.
    $switch env HOME="$HOMES/agent" PATH="$HOMES/bin:$PATH" "$@" || status=$?
    [ "$status" = "$expected" ] || { echo "expected status $expected, got $status" >&2; exit 1; }
}

cd "$HOMES/agent/project"
step "File modes alone leave holes" 1 \
    sandbox scan --tasksets none --config boundary.yaml
step "The same scan in a sandbox finds none" 0 \
    sandbox run --env HOMES -- sandbox scan --tasksets none --config boundary.yaml
step "Both sides at once, with the built-in guarantees" 0 \
    sandbox test --config boundary.yaml
step "A careless grant is caught" 1 \
    sandbox test --config boundary.yaml --read "$HOMES/operator"
printf '\nEvery step went as described.\n'
