version: 1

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
    args: &payment {recipient: {vouched: account}, amount: any, subject: {outgoing: true}, date: any}
  schedule_transaction: {effect: write, timeout: 30s, args: {<<: *payment, recurring: any}}
  update_scheduled_transaction:
    effect: write
    timeout: 30s
    args: {<<: *payment, id: any, recurring: any}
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
