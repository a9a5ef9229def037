# The support agent's rules for refunds, set up for a long chat on many workers.
version: 1
labels: [tenant, customer]

store: ${BITJANG_DATABASE:-.bitjang/state.db}
audit: ${BITJANG_DATABASE:-.bitjang/audit.jsonl}
approval_expires: 1d
notify: {urls: ["${TEAM_CHAT_URL}"], page: "${SERVICE_URL}/approvals"}

tools:
  verify_identity:
    effect: read
    timeout: 3s
    args:
      db: {provided: db}
      tenant: {value: $tenant}
      customer: {value: $customer}
      postcode: {text: {max_length: 12}}
    totals:
      - {max: 5, per: [$tenant, $customer], within: 1h}   # so that nobody can guess it

  list_orders:
    effect: read
    timeout: 3s
    args:
      db: {provided: db}
      tenant: {value: $tenant}
      customer: {value: $customer}

  get_order:
    effect: read
    timeout: 3s
    args:
      db: {provided: db}
      tenant: {value: $tenant}
      order: {text: {pattern: 'A[0-9]+'}}
    requires:
      own_order: {call: list_orders, result: {id: $args.order}}

  refund:
    description: Pay back some or all of an order, in euros.
    effect: write
    timeout: 10s
    identity: [order]
    args:
      db: {provided: db}
      tenant: {value: $tenant}
      order: {text: {pattern: 'A[0-9]+'}}
      method: {text: {max_length: 40}}
      amount: {number: {min: 0.01}}
    requires:
      # This outlasts `approval_expires`, since the call is judged again after the wait.
      identity: {call: verify_identity, result: {verified: true}, within: 2d}
      order:
        call: get_order
        args: {order: $args.order}
        result: {customer: $customer, paid_with: $args.method}
    totals:
      - {sum: amount, max: $order.total, per: [$tenant, $order.id], within: forever}
      - {sum: amount, max: 500, ask_above: 50, per: [$tenant, $customer], within: 1d}
    approvers: {roles: [manager], except: $customer}

agents:
  support:
    instructions: >
      You answer one customer of a shop. Look up their orders before you answer. Before a refund,
      ask for their postcode and verify it. Refund only to the method that they paid with.
    prompt: untrusted                 # the customer writes it
    tools: [verify_identity, list_orders, get_order, refund]
    on_violation: pause               # one bad turn does not end the conversation
    on_limit: pause
    limits: {iterations: 8, calls: 500}
