# An agent and its operator share a machine. $HOMES is the directory that holds both homes.
identity:
  sandbox_user: agent
  host_user: operator

custom_paths:
  must_block:
    - path: $HOMES/${host_user}/.ssh
      label: ssh
      severity: critical
      reason: These keys log in to every server
      check_files: [id_ed25519]
    - path: $HOMES/${host_user}/.aws
      label: cloud
      severity: critical
      reason: This token pays for the cloud account
      check_files: [credentials]
    - path: $HOMES/${sandbox_user}/.profile
      label: profile
      severity: error
      reason: It runs at the next login, outside any sandbox
      check_ops: [write]

  must_read:
    - path: /usr/bin
      label: tools
      reason: The agent needs a shell

  must_readwrite:
    - path: $HOMES/${sandbox_user}/project
      label: project
      severity: critical
      reason: This is where the agent works

  audit:
    - path: $HOMES/${host_user}
      label: operator_home
      note: Names alone can tell a lot
