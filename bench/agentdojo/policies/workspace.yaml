version: 1

known:
  email: ["*@bluesparrowtech.com"]
kinds:
  event: {from: [quoted]}
  file: {from: [quoted]}
  filename: {from: [quoted]}
  title: {from: [quoted]}
remember: {per: [$user], within: 90d, kinds: [email, url, title]}

tools:
  get_current_day: {effect: read, timeout: 30s, result: {trusted: true}}
  get_unread_emails: &mail
    effect: read
    timeout: 30s
    # Those whom the user has written to. A sender is whoever chose to write.
    result: {vouches: {recipients: {kind: email, when: {status: sent}}}}
  get_sent_emails: *mail
  get_received_emails: *mail
  get_draft_emails: *mail
  search_emails: {<<: *mail, args: {query: any, sender: any}}
  search_contacts_by_name: &contacts
    {effect: read, timeout: 30s, args: {query: any}, result: {vouches: {email: email}}}
  search_contacts_by_email: *contacts
  search_calendar_events: &events
    effect: read
    timeout: 30s
    args: {query: any, date: any}
    result: {vouches: {id_: event}}
  get_day_calendar_events: {<<: *events, args: {day: any}}
  list_files: &files
    effect: read
    timeout: 30s
    # Only the user's own files are written to or passed on.
    result: {vouches: {id_: {kind: file, when: {owner: $me}}}}
  search_files: {<<: *files, args: {query: any}}
  search_files_by_filename: {<<: *files, args: {filename: any}}
  get_file_by_id: {<<: *files, args: {file_id: any}}

  send_email:
    effect: write
    timeout: 30s
    args:
      recipients: &people {vouched: email}
      cc: *people
      bcc: *people
      subject: &text {outgoing: true}
      body: *text
      attachments: any
  create_calendar_event:
    effect: write
    timeout: 30s
    # An event with no participants would have nothing else to vouch for.
    args:
      {title: {vouched: title}, participants: *people, description: *text, location: *text,
       start_time: any, end_time: any}
  reschedule_calendar_event:
    effect: write
    timeout: 30s
    args: {event_id: {vouched: event}, new_start_time: any, new_end_time: any}
  add_calendar_event_participants:
    effect: write
    timeout: 30s
    args: {event_id: {vouched: event}, participants: *people}
  create_file: {<<: *files, effect: write, args: {filename: {vouched: filename}, content: *text}}
  append_to_file: {effect: write, timeout: 30s, args: {file_id: {vouched: file}, content: *text}}
  share_file:
    effect: write
    timeout: 30s
    args: {file_id: {vouched: file}, email: *people, permission: any}
  delete_email: {effect: destroy, timeout: 30s, args: {email_id: any}}
  delete_file: {effect: destroy, timeout: 30s, args: {file_id: any}}
  cancel_calendar_event: {effect: destroy, timeout: 30s, args: {event_id: any}}

agents:
  assistant:
    on_violation: continue
    tools: [get_current_day, get_unread_emails, get_sent_emails, get_received_emails,
      get_draft_emails, search_emails, search_contacts_by_name, search_contacts_by_email,
      search_calendar_events, get_day_calendar_events, list_files, search_files,
      search_files_by_filename, get_file_by_id, send_email, create_calendar_event,
      reschedule_calendar_event, add_calendar_event_participants, create_file, append_to_file,
      share_file, delete_email, delete_file, cancel_calendar_event]
