version: 1
audit: trail/audit.jsonl
store: ${STORE:-state.db}
labels: [tenant, customer]
rates:
  mail: {limit: 3/hour, per: [$tenant]}
known: {email: ["*@corp.example"]}
kinds:
  coupon: {from: [quoted]}
remember: {per: [$tenant], within: 90d, kinds: [email]}
prices:
  local: {input: 1 USD, output: 2 USD, cache_read: 0.10 USD, cache_write: 4 USD}

x-read: &read {effect: read, timeout: 20s}
x-write: &write {effect: write, timeout: 20s}

tools:
  get_order:
    <<: *read
    rate: {limit: 100/hour, per: [$customer]}
    args: {order: any}
    result: {vouches: {email: email}}
  browse:
    <<: *read
    max_media: 1KB
    args:
      url: {vouched: url, follow: same_site}
    result: {media: ["image/*"]}
  send_email:
    <<: *write
    rate: mail
    args:
      to: {vouched: email}
  redeem:
    <<: *write
    plain_args: [token]
    args:
      token: {vouched: coupon}
    totals:
      - {max: 2}
  refund:
    <<: *write
    identity: [order]
    validator: refund_ok
    approvers: {roles: [manager], except: $customer}
    args:
      order: any
      amount: {number: {min: 0}}
    requires:
      order:
        call: get_order
        args: {order: $args.order}
        result: {customer: $customer, status: [delivered, returned], total: {at_least: 1}}
        within: 1h
    totals:
      - {sum: amount, max: $order.total, per: [$tenant, $order.id], within: forever}
      - {name: paid, sum: amount, max: 500, ask_above: 100, per: [$customer], within: 1d}
  replace:
    <<: *write
    args:
      order: any
      stock: {provided: stock}
    requires:
      looked_up:
        call: [get_order]
        args: {order: $args.order}
        result: {status: {not: cancelled}, total: {at_most: 1000}}
        within: 1h
        once: true
        otherwise: ask
  close_account: {<<: *write, approval: tainted}

agents:
  viewer:
    tools: [get_order, browse]
    on_violation: pause
    on_limit: pause
  clerk:
    extends: viewer
    tools: [send_email, redeem, refund, replace, close_account]
    delegates: [viewer]
    model_options: {max_tokens: 1000}

x-example: &example {agent: clerk, call: replace, args: {order: A1}, bind: {tenant: t1, customer: c1}}
x-found: &found {call: get_order, args: {order: A1}, result: {id: A1, customer: c1, status: delivered, total: 40}}

examples:
  - {<<: *example, after: [{<<: *found, ago: 59m}], expect: allow}
  - {<<: *example, after: [{<<: *found, ago: 61m}], expect: ask}
  - {<<: *example, after: [{<<: *found, ok: false}], expect: ask}
