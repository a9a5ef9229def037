# Apart from policy.yaml, because it does not load on a host that cannot enforce it.
version: 1
tools:
  render: &render
    function: tools:render
    effect: read
    timeout: 10s
    args:
      path: {path: {under: [./docs]}}
  render_in_sandbox:
    <<: *render
    isolation: sandbox
agents:
  assistant:
    tools: [render, render_in_sandbox]
