version: 1
tools:
  read_file:
    function: tools:read_file
    effect: read
    timeout: 3s
    args:
      path: {path: {under: [./docs]}}
  send_email:
    function: tools:send_email
    effect: write
    timeout: 10s
    args:
      to: {email: {domains: [corp.example]}}
      body: any
  sales_report:
    function: tools:sales_report
    effect: read
    timeout: 2s
    retries: 0
    isolation: process
  get_order:
    function: tools:get_order
    effect: read
    timeout: 3s
    args:
      order: any
  refund:
    function: tools:refund
    effect: write
    timeout: 10s
    args:
      order: any
      amount: {number: {min: 0}}
    requires:
      order: {call: get_order, args: {order: $args.order}}
    totals:
      - {sum: amount, max: $order.total, per: [$order.id], within: forever}
  pay_bill:
    function: tools:pay_bill
    effect: write
    timeout: 10s
    args:
      account: {vouched: iban}
agents:
  assistant:
    tools: [read_file, send_email, sales_report, get_order, refund, pay_bill]
