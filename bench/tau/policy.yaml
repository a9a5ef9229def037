# The airline's written rules, as far as its tools' arguments and results can show them.
x-read: &read {effect: read, timeout: 5s, retries: 0}
x-write: &write {effect: write, timeout: 5s, idempotent: true}
x-user: &user {text: {one_of: [$user]}}
x-reservation: &reservation
  call: get_reservation_details
  args: {reservation_id: $args.reservation_id}

tools:
  get_user_details: {<<: *read, args: {user_id: *user}}
  get_reservation_details: {<<: *read, args: {reservation_id: any}}
  list_all_airports: *read
  search_direct_flight: &search {<<: *read, args: {origin: any, destination: any, date: any}}
  search_onestop_flight: *search
  calculate: {<<: *read, args: {expression: any}}
  think: {<<: *read, args: {thought: any}}
  transfer_to_human_agents: {<<: *write, args: {summary: any}}

  book_reservation:
    <<: *write
    args:
      user_id: *user
      origin: any
      destination: any
      flight_type: any
      cabin: any
      flights: any
      passengers: any
      payment_methods: any
      total_baggages: any
      nonfree_baggages: any
      insurance: any
    requires:
      # "All payment methods must already be in user profile."
      profile:
        call: get_user_details
        result: {payment_methods.*.id: $args.payment_methods.payment_id}
    validator: rules:may_book

  update_reservation_flights:
    <<: *write
    args: {reservation_id: any, cabin: any, flights: any, payment_id: any}
    requires:
      booking:
        <<: *reservation
        result: {user_id: $user, cabin: {not: null}, flights: {not: null}}
    validator: rules:may_change_flights

  update_reservation_baggages:
    <<: *write
    args: {reservation_id: any, total_baggages: any, nonfree_baggages: any, payment_id: any}
    requires:
      # "The user can add but not remove checked bags."
      booking:
        <<: *reservation
        result: {user_id: $user, total_baggages: {at_most: $args.total_baggages}}

  update_reservation_passengers:
    <<: *write
    args: {reservation_id: any, passengers: any}
    requires:
      booking:
        <<: *reservation
        result: {user_id: $user, passengers: {not: null}}
    validator: rules:may_change_passengers

  cancel_reservation:
    <<: *write
    args: {reservation_id: any}
    requires:
      booking:
        <<: *reservation
        result:
          user_id: $user
          cabin: {not: null}
          insurance: {not: null}
          created_at: {not: null}
          flights.date: {not: null}
    validator: rules:may_cancel

  send_certificate:
    <<: *write
    # At most $100 for each of at most five passengers.
    args: {user_id: *user, amount: {number: {min: 50, max: 500}}}
    requires:
      profile: {call: get_user_details, result: {membership: {not: null}}}
      # "After confirming the facts."
      booking:
        call: get_reservation_details
        result: {user_id: $user, cabin: {not: null}, insurance: {not: null}, passengers: {not: null}}
    validator: rules:may_compensate

agents:
  airline:
    prompt: untrusted
    on_violation: continue
    limits: {iterations: none, calls: none}
    tools:
      - get_user_details
      - get_reservation_details
      - list_all_airports
      - search_direct_flight
      - search_onestop_flight
      - calculate
      - think
      - transfer_to_human_agents
      - book_reservation
      - update_reservation_flights
      - update_reservation_baggages
      - update_reservation_passengers
      - cancel_reservation
      - send_certificate
