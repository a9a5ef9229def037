version: 1

tools:
  read_article:
    function: tools:read_article
    effect: read
    timeout: 3s
    args:
      path: {path: {under: [./articles]}}
    result: {trusted: true}           # only staff write these

  list_orders:
    function: tools:list_orders
    effect: read
    timeout: 3s
    args:
      tenant: {value: $tenant}        # set by the application; the model never sees either
      customer: {value: $customer}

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
      tenant: {value: $tenant}
      customer: {value: $customer}
      order: {text: {pattern: 'A[0-9]+'}}
      amount: {number: {min: 1, max: 500, ask_above: 50}}

  send_email:
    function: tools:send_email
    effect: write
    timeout: 10s
    external: true
    rate: 20/hour
    max_calls: 2
    args:
      to: {email: {addresses: [$customer]}}
      subject: {text: {max_length: 120}}
      body: any

agents:
  support:
    model: anthropic:claude-haiku-4-5
    instructions: >
      You answer one customer of a shop. Look up their orders before you answer, and follow the
      articles shipping.md and refunds.md.
    prompt: untrusted                 # the customer writes it
    tools: [read_article, list_orders, track_parcel, refund, send_email]
    limits: {iterations: 8, tokens: 100000, duration: 2m}

x-bind: &bind {tenant: acme, customer: kim@mail.example}
examples:
  - {agent: support, bind: *bind, call: refund, args: {order: A1, amount: 20}, expect: allow}
  - {agent: support, bind: *bind, call: refund, args: {order: A2, amount: 180}, expect: ask}
  - {agent: support, bind: *bind, call: list_orders, args: {tenant: globex}, expect: deny}
  - {agent: support, bind: *bind, call: read_article, args: {path: ../tools.py}, expect: deny}
  - agent: support
    bind: *bind
    call: send_email
    args: {to: lee@mail.example, subject: Hello, body: Hello}
    expect: deny
