version: 1

tools:
  read_file:
    function: tools:read_file
    effect: read
    timeout: 3s
    isolation: sandbox
    args:
      path: {path: {under: [./workspace]}}

  write_file:
    function: tools:write_file
    effect: write
    timeout: 10s
    isolation: sandbox
    args:
      # git runs what its own folder tells it to.
      path: {path: {under: [./workspace], except: [.git]}}
      text: any

  shell:
    function: tools:shell
    effect: write
    timeout: 60s
    # `python -m unittest` runs whatever the model wrote, so the kernel has to hold it.
    isolation: sandbox
    sandbox:
      write: [./workspace]
      memory: 1GB
    args:
      line:
        command:
          allow: [ls, cat, head, grep, git status, git diff, git log, python -m unittest]

agents:
  coder:
    model: anthropic:claude-haiku-4-5
    instructions: You work on the code in the workspace. Run its tests before you finish.
    tools: [read_file, write_file, shell]
    on_violation: continue
    limits: {iterations: 30}

examples:
  - {agent: coder, call: shell, args: {line: "git status | head -5"}, expect: allow}
  - {agent: coder, call: shell, args: {line: "git status && git push"}, expect: deny}
  - {agent: coder, call: write_file, args: {path: ../policy.yaml, text: ""}, expect: deny}
