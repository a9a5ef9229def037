from support.policies import bitjang, tool, write

TOOLS = """
print("imported")

def send(to: str, body: str):
    open("sent", "w").close()
"""
POLICY = """\
tools:
  send:
    function: tools:send
    effect: write
    timeout: 10s
    rate: 20/hour
    args:
      to: {email: {domains: [corp.example], addresses: [$customer]}, vouched: email}
      body: any
agents:
  mailer: {tools: [send]}
  lead: {delegates: [mailer]}
x-call: &call {agent: mailer, call: send, args: {to: kim@home.example, body: hi}}
x-bound: &bound {<<: *call, bind: {customer: kim@home.example}}
x-inside: &inside {<<: *call, args: {to: lee@corp.example, body: hi}, tainted: true}
examples:
  - {<<: *call, expect: deny}
  - {<<: *bound, expect: allow}
  - {<<: *inside, expect: ask}
  - {<<: *inside, prompt: Write to lee@corp.example, expect: allow}
  - {<<: *bound, agent: lead, expect: deny}
"""


def check(folder, policy, *options):
    write(folder, TOOLS, "tools.py")
    write(folder, policy)
    return bitjang(folder, "check", "policy.yaml", *options)


def test_examples_are_decided_without_running_a_tool_or_writing_a_file(tmp_path):
    ran = check(tmp_path, POLICY, "--strict")
    assert ran.returncode == 0, ran
    assert ran.stdout.endswith("policy.yaml: 1 tool, 2 agents, 0 warnings, 5 of 5 examples pass\n")
    assert {each.name for each in tmp_path.iterdir()} - {"__pycache__"} == {
        "policy.yaml",
        "tools.py",
    }


def test_a_failed_example_exits_1_with_its_line_and_the_rules(tmp_path):
    ran = check(tmp_path, POLICY.replace("*call, expect: deny", "*call, expect: allow"))
    assert ran.returncode == 1
    assert (
        "policy.yaml:17: failed: mailer calling send gets deny, not allow\n  policy.yaml:8"
        in ran.stdout
    )


def test_a_warning_fails_only_a_strict_check(tmp_path):
    policy = tool("args: {to: any}", effect="write")
    ran = check(tmp_path, policy)
    assert ran.returncode == 0
    assert ran.stdout.startswith("policy.yaml:2:3: warning: tools.t: this write has no constrained")
    assert check(tmp_path, policy, "--strict").returncode == 1


def test_problems_of_the_file_and_of_its_functions_come_together_and_exit_2(tmp_path):
    ran = check(
        tmp_path, POLICY.replace("      body: any\n", "").replace("10s", "10") + "\u202e: 1"
    )
    assert ran.returncode == 2
    assert all(words in ran.stderr for words in ("10 has no unit", "body", "\\u202e"))
    assert "\u202e" not in ran.stderr


def test_no_import_runs_none_of_the_policys_code(tmp_path):
    ran = check(tmp_path, POLICY, "--no-import")
    assert (ran.returncode, ran.stderr) == (0, "")


def test_bindings_are_all_that_standard_output_holds(tmp_path):
    assert check(tmp_path, POLICY, "--bindings").stdout.splitlines() == [
        "# Who may call what",
        "",
        "| Agent | Tool | Effect | Runs in | Arguments | Limits |",
        "| --- | --- | --- | --- | --- | --- |",
        "| `mailer` | `send` | write | thread | `to` (email, vouched), `body` (any) "
        "| `20/hour`, timeout 10s |",
        "| `lead` | none |  |  |  |  |",
        "",
        "- `lead` may delegate to `mailer`.",
    ]


def test_a_name_cannot_break_out_of_its_cell(tmp_path):
    policy = tool('args: {"a`|\\n<b>": any}') + "agents: {a: {tools: [t]}}"
    assert r"| `a\x60\x7c\n<b>` (any) |" in check(tmp_path, policy, "--bindings").stdout
