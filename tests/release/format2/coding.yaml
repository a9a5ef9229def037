version: 1
audit: trail/audit.jsonl
store: ${STORE:-state.db}

tools:
  write: {effect: write, timeout: 10m, args: {path: any}, identity: [path]}
  fetch: {effect: read, timeout: 10s, args: {url: {vouched: url}}}
  CronCreate: {effect: write, timeout: 10s, args: {prompt: any}}

agents:
  coder: {tools: [write, fetch, CronCreate], unlisted: ask, on_violation: continue}
