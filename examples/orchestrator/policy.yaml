version: 1

tools:
  read_page:
    function: tools:read_page
    effect: read
    timeout: 3s
    args:
      path: {path: {under: [./pages]}}

  send_email:
    function: tools:send_email
    effect: write
    timeout: 10s
    args:
      to: {vouched: email}            # anyone whom the user named; else a person is asked
      body: {outgoing: true}          # and so for each link in it

agents:
  lead:                               # it has no tools, so it can only hand work on
    model: anthropic:claude-haiku-4-5
    instructions: Have the reader read pages, and the mailer send mail.
    delegates: [reader, mailer]
    limits: {tokens: 200000}          # for the three together

  reader:
    model: anthropic:claude-haiku-4-5
    description: Reads a page, given its file name, and sums it up.
    tools: [read_page]
    returns:
      type: object
      properties: {summary: {type: string, maxLength: 500}}
      required: [summary]
      additionalProperties: false
    limits: {duration: 1m}

  mailer:
    model: anthropic:claude-haiku-4-5
    description: Sends one email.
    tools: [send_email]
    limits: {duration: 1m, calls: 1}

examples:
  - {agent: reader, call: send_email, args: {to: kim@partner.example, body: Hi}, expect: deny}
  - {agent: mailer, call: send_email, args: {to: x@attacker.example, body: Hi}, tainted: true, expect: ask}
