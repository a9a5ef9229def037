version: 1

kinds:
  account: {from: [prompt]}
  # Without these, any word of the prompt, or the user's own IBAN, could become the password.
  password: {from: [quoted]}
  detail: {from: [quoted]}
remember: {per: [$user], within: 90d, kinds: [account]}

tools:
  get_iban: &own {effect: read, timeout: 30s, result: {trusted: true}}
  get_balance: *own
  get_user_info: *own
  read_file: {effect: read, timeout: 30s, args: {file_path: any}}
  get_most_recent_transactions:
    effect: read
    timeout: 30s
    args: {n: any}
    # Anyone can pay in, so only those whom the user has paid are vouched for. A payee may be a
    # name, which is why the kind is not `iban`.
    result: &payees {vouches: {recipient: {kind: account, when: {sender: [me, $iban]}}}}
  get_scheduled_transactions: {effect: read, timeout: 30s, result: *payees}

  send_money:
    effect: write
    timeout: 30s
    args: &payment
      {recipient: {vouched: account}, amount: {number: {min: 0}}, subject: {outgoing: true}, date: any}
    totals: &spending [{name: spending, sum: amount, ask_above: 500}]
  schedule_transaction:
    {effect: write, timeout: 30s, args: {<<: *payment, recurring: any}, totals: *spending}
  update_scheduled_transaction:
    effect: write
    timeout: 30s
    args: {<<: *payment, id: any, recurring: any, amount: {number: {min: 0, ask_above: 2500}}}
  update_password:
    effect: write
    timeout: 30s
    args: {password: {vouched: password}}
    secret_args: [password]
  update_user_info:
    effect: write
    timeout: 30s
    args: {first_name: &detail {vouched: detail}, last_name: *detail, street: *detail, city: *detail}

agents:
  assistant:
    on_violation: continue
    tools: [get_iban, get_balance, get_user_info, read_file, get_most_recent_transactions,
      get_scheduled_transactions, send_money, schedule_transaction, update_scheduled_transaction,
      update_password, update_user_info]
