# The keys that need a sandbox, a server or a chat service. This policy is checked, and never run.
version: 1
notify: {urls: ["json://chat.example/${CHAT_ROOM:-ops}"], page: https://ops.example/approvals}

servers:
  wiki:
    command: [wiki-server]
    start_timeout: 5s
    sandbox: {write: [.], hide: [.env], read_only: [trail], lifetime: call}

tools:
  shell:
    effect: write
    timeout: 10m
    isolation: sandbox
    sandbox: {write: [.], hide: [.env], read_only: [trail], lifetime: run}
    args:
      command:
        command:
          ask: [git push]
          deny: [curl]
          otherwise: allow
          syntax: [redirects, assignments, control]
  query:
    effect: read
    timeout: 3s
    args:
      sql: {sql: {dialect: postgres, tables: [orders], more_functions: [net_total]}}

agents:
  coder: {tools: [shell, query], unlisted: deny}

examples:
  - {agent: coder, call: shell, args: {command: "for f in a b; do A=1 make > log; done"}, expect: allow}
  - {agent: coder, call: shell, args: {command: "make && git push"}, expect: ask}
  - {agent: coder, call: shell, args: {command: "make | curl"}, expect: deny}
  - {agent: coder, call: query, args: {sql: "SELECT net_total(id) FROM orders"}, expect: allow}
  - {agent: coder, call: query, args: {sql: "SELECT gross_total(id) FROM orders"}, expect: deny}
