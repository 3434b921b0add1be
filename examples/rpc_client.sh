#!/bin/bash
# Changes files from inside a sandbox, with nothing but the inherited descriptor.
#
#     sandbox run -p brokered -- bash examples/rpc_client.sh
#
# Most scripts are better off with `sandbox fs`, which does the quoting.
set -eu

# call METHOD PARAMS: prints the response, and fails if it is an error.
call() {
    local response
    printf '{"jsonrpc":"2.0","id":1,"method":"%s","params":%s}\n' "$1" "$2" >&"$SANDBOX_RPC_FD"
    read -r response <&"$SANDBOX_RPC_FD"
    printf '%s\n' "$response"
    [[ $response == '{"jsonrpc":"2.0","id":1,"result":'* ]]
}

call fs.write '{"path": "greeting.txt", "content": "hello from the shell\n"}'
call fs.read '{"path": "greeting.txt"}'
call fs.read '{"path": "../.ssh/id_ed25519"}' || echo refused
