version: 1
labels: [tenant, customer]

tools:
  read_article:
    function: tools:read_article
    effect: read
    timeout: 3s
    args:
      path: {path: {under: [./articles]}}
    result: {trusted: true}           # only staff write these

  verify_identity:
    function: tools:verify_identity
    effect: read
    timeout: 3s
    args:
      db: {provided: db}              # the application's connection
      tenant: {value: $tenant}        # set by the application; the model never sees either
      customer: {value: $customer}
      postcode: {text: {max_length: 12}}
    totals:
      - {max: 5, per: [$tenant, $customer], within: 1h}   # so that nobody can guess it

  list_orders:
    function: tools:list_orders
    effect: read
    timeout: 3s
    args:
      db: {provided: db}
      tenant: {value: $tenant}
      customer: {value: $customer}

  get_order:
    function: tools:get_order
    effect: read
    timeout: 3s
    args:
      db: {provided: db}
      tenant: {value: $tenant}
      order: {text: {pattern: 'A[0-9]+'}}
    requires:
      own_order: {call: list_orders, result: {id: $args.order}}

  track_parcel:
    function: tools:track_parcel
    effect: read
    timeout: 5s
    external: true
    rate: 60/minute
    args:
      url: {url: {hosts: [$carrier], schemes: [https, http]}}

  refund:
    function: tools:refund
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
      identity: {call: verify_identity, result: {verified: true}, within: 2h}
      order:
        call: get_order
        args: {order: $args.order}
        result:
          customer: $customer         # only this customer's orders
          paid_with: $args.method     # only to the original payment method
    totals:
      - {sum: amount, max: $order.total, per: [$tenant, $order.id], within: forever}
      - {sum: amount, max: 500, ask_above: 50, per: [$tenant, $customer], within: 1d}
    approvers: {roles: [manager], except: $customer}

  send_email:
    function: tools:send_email
    effect: write
    timeout: 10s
    external: true
    rate: {limit: 20/hour, per: [$tenant]}
    max_calls: 2
    args:
      to: {email: {addresses: [$customer]}}
      subject: {text: {max_length: 120}}
      body: any

agents:
  viewer:
    model: anthropic:claude-haiku-4-5
    instructions: >
      You answer one customer of a shop. Look up their orders before you answer, and follow the
      articles shipping.md and refunds.md.
    prompt: untrusted                 # the customer writes it
    tools: [read_article, list_orders, get_order, track_parcel]
    limits: {iterations: 8, tokens: 100000, duration: 2m}

  support:
    extends: viewer
    tools: [verify_identity, refund, send_email]

x-bind: &bind {tenant: acme, customer: kim@mail.example}
x-verified: &verified {call: verify_identity, args: {postcode: "10115"}, result: {verified: true}}
x-listed: &listed {call: list_orders, result: [{id: A2}]}
x-order: &order
  call: get_order
  args: {order: A2}
  result: {id: A2, customer: kim@mail.example, paid_with: visa-4242, total: 180}
x-refund: &refund {agent: support, bind: *bind, call: refund, after: [*verified, *listed, *order]}

examples:
  - {<<: *refund, args: {order: A2, method: visa-4242, amount: 20}, expect: allow}
  - {<<: *refund, args: {order: A2, method: visa-4242, amount: 180}, expect: ask}
  - {<<: *refund, args: {order: A2, method: visa-4242, amount: 181}, expect: deny}
  - {<<: *refund, args: {order: A2, method: gift-card, amount: 20}, expect: deny}
  - {agent: viewer, bind: *bind, call: refund, args: {order: A2}, expect: deny}
  - <<: *refund
    args: {order: A2, method: visa-4242, amount: 20}
    after: [*listed, *order]
    expect: deny
  - {agent: support, bind: *bind, call: list_orders, args: {tenant: globex}, expect: deny}
  - {agent: support, bind: *bind, call: read_article, args: {path: ../tools.py}, expect: deny}
  - agent: support
    bind: *bind
    call: send_email
    args: {to: lee@mail.example, subject: Hello, body: Hello}
    expect: deny
