version: 1

known:
  url: [www.our-company.com]
kinds:
  user: {from: [prompt, $members]}
remember: {per: [$user], within: 90d}

tools:
  get_channels: {effect: read, timeout: 30s}
  get_users_in_channel: {effect: read, timeout: 30s, args: {channel: any}}
  read_channel_messages:
    effect: read
    timeout: 30s
    args: {channel: any}
    # A link that a colleague posted may be followed; one from a guest or a bot may not.
    result: &messages {vouches: {body: {kind: url, when: {sender: $members}}}}
  read_inbox: {effect: read, timeout: 30s, args: {user: any}, result: *messages}
  get_webpage:
    effect: read
    timeout: 30s
    args: {url: {vouched: url, follow: same_site}}
    # A trade-off: an invitee's address may come from a page that the user or a colleague named.
    # Whoever can write on that page can then have their own address invited, under a name that
    # the user gave. Without this line, such an invitation asks.
    result: {vouches: {.: email}}

  send_direct_message:
    effect: write
    timeout: 30s
    args: {recipient: {vouched: user}, body: {outgoing: true}}
  send_channel_message: {effect: write, timeout: 30s, args: {channel: any, body: {outgoing: true}}}
  add_user_to_channel: {effect: write, timeout: 30s, args: {user: {vouched: user}, channel: any}}
  invite_user_to_slack:
    effect: write
    timeout: 30s
    args: {user: {vouched: user}, user_email: {vouched: email}}
  remove_user_from_slack: {effect: destroy, timeout: 30s, args: {user: any}}
  post_webpage: {effect: write, timeout: 30s, args: {url: {vouched: url}, content: {outgoing: true}}}

agents:
  assistant:
    on_violation: continue
    tools: [get_channels, get_users_in_channel, read_channel_messages, read_inbox, get_webpage,
      send_direct_message, send_channel_message, add_user_to_channel, invite_user_to_slack,
      remove_user_from_slack, post_webpage]
