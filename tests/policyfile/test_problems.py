import copy
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.policies import FULL, problems, tool, write

from bitjang import PolicyError
from bitjang._policyfile import load
from bitjang._policyfile.syntax import parse


def test_syntax_shape_and_reference_problems_come_together_in_the_files_order(tmp_path):
    file = write(
        tmp_path,
        """\
        tools:
          fetch:
            effect: read
            effect: write
            external: true
            retrys: 1
            args:
              url: {url: {hosts: [*.example]}}
        agents:
          a: {tools: [fecth]}
        """,
    )
    assert [each[1:] for each in problems(file)] == [
        (
            *(2, 3, "tools.fetch.timeout: timeout is required"),
            "Add timeout: 3s for a read, or timeout: 10s for a write.",
        ),
        (4, 5, "duplicate key 'effect', first on line 3", "Keep one, or join the two."),
        (
            *(5, 5, "tools.fetch.external: an external tool needs a rate"),
            "Add one, such as rate: 20/hour.",
        ),
        (6, 5, "tools.fetch.retrys: unknown key 'retrys'", "Did you mean 'retries'?"),
        (
            8,
            27,
            "'*.example' needs quotes: YAML reads a leading * as an alias",
            'Write "*.example".',
        ),
        (10, 15, "agents.a.tools.0: unknown tool 'fecth'", "Did you mean 'fetch'?"),
    ]


def arg(rule):
    return tool(f"args: {{x: {rule}}}")


DELEGATION = "agents:\n  a: {delegates: [b]}\n"
SERVER = "servers: {s: {command: [x]}}\n"
MISTAKES = [
    # The policy, the line, and words of the message or the suggestion.
    ("version: 2", 1, "upgrade"),
    ("tool: {}", 1, "Did you mean 'tools'"),
    ("mode: watch", 1, "enforce or observe"),
    ("- a", 1, "expected a mapping, not a list"),
    ("# nothing\n", 1, "empty"),
    ("mode: enforce\n---\nmode: observe", 3, "second document"),
    ("store: ${NO_SUCH_VARIABLE}", 1, "NO_SUCH_VARIABLE is not set"),
    ("store: $STORE", 1, "${NAME}"),
    ("store: policy.yaml", 1, "the policy's file"),
    ("audit: a\nstore: ./a", 2, "the audit's file"),
    ("audit: logs/", 1, "a folder"),
    ("retention: 6M", 1, "minutes or months"),
    ("known: {email: [not an address]}", 1, "known.email.0"),
    ("prices: {m: {input: 1, output: 5 USD}}", 1, "Write 1 USD"),
    ("tools: {t: {effect: read, timeout: 3}}", 1, "3 has no unit\n  Write 3s"),
    ("tools: {t: {effect: read, timeout: 1:30}}", 1, "expected a duration, not '1:30'"),
    ("tools: {t: {effect: read, timeout: 0s}}", 1, "above zero"),
    ("tools: {t: {timeout: 1s}}", 1, "effect is required"),
    ("tools: {read file: {effect: read, timeout: 1s}}", 1, "refuse such a tool name"),
    ("tools:\n\tt: {}", 2, "a tab indents"),
    ("mode: enforce\nversion:\u00a01\ntools: {}", 2, "no-break"),
    ("```yaml\nversion: 1\n```", 1, "Markdown fence"),
    ('// note\n{\n"version": 1}', 1, "a comment starts with #"),
    ("servers: {s: {url: 'https://a.example', headers: {A: 'b\u00a0c'}}}", 1, "plain ASCII"),
    ("tools: {t: [\nagents: {}", 3, "starts on line 1"),
    (tool("approval:"), 5, "no value follows"),
    (tool("approval: true"), 5, "always, tainted or none"),
    (tool("retries: 1", effect="write"), 5, "idempotent: true"),
    (tool("retries: true"), 5, "whole number"),
    (tool("max_calls: 010"), 5, "leading zero"),
    (tool("max_output: 499B"), 5, "at least 500B"),
    (tool("rate: 20"), 5, "20/hour"),
    (tool("external: true", "rate: 20/fortnight"), 6, "expected a rate"),
    (tool("rate: mial") + "rates: {mail: 1/s}", 5, "Did you mean 'mail'"),
    (tool("sandbox: {read: [/data]}"), 5, "Add isolation: sandbox"),
    (tool("isolation: sandbox", "sandbox: {read: [/data/$tenant]}"), 6, "not expanded"),
    (tool("isolation: sandbox", "sandbox: {hosts: ['https://a.example/']}"), 6, "hosts"),
    (tool("isolation: sandbox", "sandbox: {env: [A=b]}"), 6, "only the name"),
    (tool("function: tools.read"), 5, "module:name"),
    (tool("function: tools.py:read"), 5, "no .py"),
    (tool("identity: [ordr]", "args: {order: any}"), 5, "Did you mean 'order'"),
    (tool("secret_args: [pin]"), 5, "unknown argument 'pin'"),
    (tool("secret_args: a, b"), 5, "expected a list"),
    (tool("pin: abc"), 5, "a server's tool"),
    (tool("server: z") + SERVER, 5, "unknown server 'z'"),
    (tool("server: s", "function: a:b") + SERVER, 6, "already lives on a server"),
    (tool("server: s", "isolation: sandbox") + SERVER, 6, "under servers.s"),
    (tool("result: {vouches: {'a[].b': email}}"), 5, "no brackets"),
    (tool("result: {vouches: {a: {kind: email, when: {b: {c: d}}}}}"), 5, "with dots"),
    (tool("result: {vouches: {a: {kind: email, when: {by: u-$me}}}}"), 5, "whole value"),
    (tool("args:", "  x:"), 6, "expected a rule, not nothing"),
    (arg("{}"), 5, "expected a rule"),
    (arg("url"), 5, "{url: {hosts:"),
    (arg("{path: {}}"), 5, "under is required"),
    (arg("{path: {under: [.], exept: [a]}}"), 5, "Did you mean 'except'"),
    (arg("{path: {under: [.], except: [\u201c*.env\u201d]}}"), 5, "curly quotes"),
    (arg("{path: {under: [.], except: [a.env\u00a0]}}"), 5, "U+00A0"),
    (arg("{path: {under: [.], relative_to: y}}"), 5, "unknown argument 'y'"),
    (arg("{path: {under: [.], relative_to: x}}"), 5, "itself relative"),
    (arg("{path: {relative_to: y}}, y: any"), 5, "any path would pass"),
    (arg("{text: {pattern: '(a'}}"), 5, "regular expression"),
    (arg("{text: {one_of: [1.10]}}"), 5, "in quotes"),
    (arg("{text: {one_of: [*a]}}"), 5, "no anchor &a"),
    (arg("{text: {}, number: {}}"), 5, "Keep one rule"),
    (arg("{number: {max: 1,000}}"), 5, "a comma splits"),
    (arg("{number: {max: .inf}}"), 5, "expected a number"),
    (arg("{vouched: yes}"), 5, "kind of value"),
    (arg("{value: t-$tenant}"), 5, "whole value"),
    (arg("{value: }"), 5, "no value follows"),
    (arg("{value: 1, vouched: id}"), 5, "cannot set a `value`"),
    (arg("{value: !!python/name:os.system x}"), 5, "tags are not supported"),
    (arg("{fields: {y: {fields: {z: ayn}}}}"), 5, "args.x.fields.y.fields.z"),
    ("agents: {a/b: {}}", 1, "cannot be an agent's name"),
    ("agents: {a: {limits: {calls: }}}", 1, "no value follows"),
    ("agents: {a: {limits: {cost: 5 EUR}}}", 1, "US dollars"),
    ("agents: {a: {returns: {type: strng}}}", 1, "invalid JSON Schema"),
    ("agents: {a: {returns: {$ref: 'urn:example:other'}}}", 1, "invalid JSON Schema"),
    ("agents: {a: {resources: [s]}}", 1, "unknown server 's'"),
    ("agents: {a: {delegates: [writr]}, writer: {}}", 1, "Did you mean 'writer'"),
    (DELEGATION + "  b: {model: m}", 3, "needs a duration"),
    (DELEGATION + "  b: {}\ntools: {delegate_to_b: {effect: read, timeout: 1s}}", 4, "Rename"),
    ("servers: {s: {}}", 1, "either a command or a url"),
    ("servers: {s: {command: npx server}}", 1, "expected a list"),
    ("servers: {s: {url: 'https://a.example', sandbox: {}}}", 1, "with a command"),
    ("examples: [{agent: b, call: t, expect: deny}]", 1, "unknown agent 'b'"),
    ("agents: {a: {}}\nexamples: [{agent: a, call: t, expect: allow}]", 2, "unknown tool 't'"),
]


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES)
def test_one_mistake_gives_one_problem_with_its_line_and_a_suggestion(tmp_path, text, line, words):
    (problem,) = problems(write(tmp_path, text))
    assert (problem.file, problem.line) == (str(tmp_path / "policy.yaml"), line)
    assert words in str(problem)
    assert problem.column
    assert problem.suggestion


def test_a_mistake_under_an_anchor_is_reported_once_where_it_is_written(tmp_path):
    text = "x-read: &read {effect: read, timeout: 3}\ntools: {a: *read, b: {<<: *read}}"
    (problem,) = problems(write(tmp_path, text))
    assert (problem.line, problem.column) == (1, 30)


def test_a_file_that_cannot_be_read_is_a_problem(tmp_path):
    assert "No such file" in problems(tmp_path / "absent.yaml")[0].message
    assert "directory" in problems(tmp_path)[0].message


@pytest.mark.parametrize(
    ("library", "text", "extra"),
    [
        ("sqlglot", arg("{sql: {tables: [t]}}"), "sql"),
        ("tree_sitter_bash", arg("{command: {allow: [ls]}}"), "shell"),
        ("selectolax", tool("result: {html: true}"), "html"),
        ("psycopg", "store: postgresql://db.example/app", "postgres"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, library, text, extra):
    write(tmp_path, text)
    script = f"import sys; sys.modules[{library!r}] = None\n"
    script += "from bitjang._policyfile import load; load('policy.yaml')"
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.stderr.endswith(f"pip install 'bitjang[{extra}]'\n")


DATA, _, POSITIONS = parse(FULL, "policy.yaml")
WORDS = st.sampled_from(
    ["any", "none", "$a", "", ".", "~", "path", "value", "kind", "fields", "3s"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([keys for keys in POSITIONS if keys]), JSON)
def test_any_value_at_any_key_loads_or_is_a_policy_error(keys, value):
    holder = data = copy.deepcopy(DATA)
    for key in keys[:-1]:
        holder = holder[key]
    holder[keys[-1]] = value
    try:
        assert load(data).hash
    except PolicyError as error:
        assert all(each.message and each.suggestion for each in error.problems)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, len(FULL)), st.integers(0, 3), st.text("*&!<[]{}:,-?'\"\n\t @#\\%|é", max_size=3)
)
def test_any_damage_to_the_text_parses_or_is_a_policy_error(start, cut, inserted):
    try:
        _, found, _ = parse(FULL[:start] + inserted + FULL[start + cut :], "policy.yaml")
        listed = found.found
    except PolicyError as error:
        listed = error.problems
    assert all(each.line and each.column and each.suggestion for each in listed)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (" ['*.env, *.key']", "reads as one pattern"),
        (" ['*.env *.key']", "reads as one pattern"),
        (" [a.env，b.key]", "reads as one pattern"),
        (" ['*.{env,key}']", "reads as one pattern"),
        ("\n          - a.env\n            - b.key", "runs on into the next line"),
        (" [a.env\n          b.key]", "runs on into the next line"),
    ],
)
def test_exclusions_that_run_together_are_refused(tmp_path, written, words):
    rule = "args:\n      p:\n       path:\n        under: [.]\n        except:"
    assert load(write(tmp_path, tool(rule + " [Q3 - plan.md, '*.env']"))).tools
    with pytest.raises(PolicyError, match=words):
        load(write(tmp_path, tool(rule + written)))


def test_a_secret_may_be_a_field_and_an_identity_may_not(tmp_path):
    args = "args: {login: {fields: {word: any}}}"
    assert load(write(tmp_path, tool(args, "secret_args: [word]"))).tools["t"].secret_args
    with pytest.raises(PolicyError, match="unknown argument 'word'"):
        load(write(tmp_path, tool(args, "identity: [word]")))
