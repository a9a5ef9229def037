version: 1
audit: trail/audit.jsonl
audit_rotate: 6KB
store: state.db
retention: 30d
approval_expires: 1h
rates: {mail: 2/hour}
known: {email: ["*@corp.example"]}
prices:
  local: {input: 1 USD, output: 2 USD}

x-read: &read {effect: read, timeout: 3s}

tools:
  read_file:
    <<: *read
    max_output: 10KB
    args:
      path: {path: {under: [./docs/$tenant], except: ["*.env"]}}
  fetch_page:
    <<: *read
    retries: 1
    args:
      url: {url: {hosts: ["*.shop.example"], schemes: [https]}}
    result: {vouches: {seller: email}}
  send_email:
    effect: write
    timeout: 10s
    external: true
    rate: mail
    args:
      to: {email: {domains: [corp.example, shop.example]}, vouched: email}
      body: {outgoing: true}
  refund:
    effect: write
    timeout: 10s
    identity: [order]
    secret_args: [card]
    args:
      order: {text: {pattern: "A[0-9]+"}}
      amount: {number: {min: 0, max: 500, ask_above: 100}}
      card: any
      tenant: {value: $tenant}

agents:
  assistant:
    tools: [read_file, fetch_page, send_email, refund]
    delegates: [reader]
    limits: {iterations: 5, calls: 20}
  reader:
    tools: [fetch_page]
    returns: {type: boolean}
    limits: {calls: 2, duration: 1m}
  retired:
    tools: [read_file]
    on_violation: continue

examples:
  - {agent: assistant, call: read_file, args: {path: a.md}, bind: {tenant: t1}, expect: allow}
  - {agent: assistant, call: read_file, args: {path: a.env}, bind: {tenant: t1}, expect: deny}
  - {agent: assistant, call: refund, args: {order: A1, amount: 101}, bind: {tenant: t1}, expect: ask}
