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
  order_status:
    function: tools:order_status
    effect: read
    timeout: 3s
    args:
      order: any
agents:
  assistant:
    tools: [read_file, send_email, sales_report, order_status]
