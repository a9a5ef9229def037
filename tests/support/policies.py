"""Policies for the tests of the loader and of the commands that read one."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from bitjang import PolicyError
from bitjang._policyfile import load

FULL = """\
version: 1
audit: logs/audit.jsonl
audit_rotate: 100MB
retention: 7d
approval_expires: 30m
x-docs: &docs {path: {under: [./docs], except: ["*.env"]}}
rates:
  mail: 20/hour
known:
  email: ["*@corp.example"]
prices:
  local-model: {input: 1 USD, output: 5 USD}
servers:
  git:
    command: [mcp-server-git, --port, 8080]
    env: [HOME]
    sandbox: {write: [./repo], memory: 1GiB}
  wiki:
    url: https://wiki.example/mcp
    headers: {Authorization: "Bearer ${WIKI_TOKEN}"}
tools:
  read_file:
    description: 문서를 읽습니다
    effect: read
    timeout: 3s
    max_output: 50KB
    args:
      path: *docs
  find_contact:
    effect: read
    timeout: 500ms
    poll: 10m
    args: {name: {text: {max_length: 80}}}
    result:
      trusted: true
      error_key: null
      vouches:
        address: email
        owner.site: [url, {kind: site, when: {author.role: [staff, admin], open: true}}]
  send_email:
    effect: write
    timeout: 10s
    external: true
    rate: mail
    max_calls: 5
    identity: [to]
    dry_run_result: {sent: true}
    args:
      to: {email: {domains: [corp.example], addresses: [$customer]}, vouched: email}
      body: {outgoing: true}
      tenant: {value: $tenant}
  refund:
    effect: destroy
    timeout: 10s
    approval: always
    secret_args: [card]
    args:
      card: any
      order:
        fields:
          amount: {number: {min: 0.5, max: $cap, ask_above: 100}}
  git_add:
    server: git
    name: git.add
    pin: sha256:abc
    effect: write
    timeout: 10s
    args:
      files: {path: {relative_to: repo_path}}
      repo_path: {path: {under: [./repo]}}
agents:
  researcher:
    model: local-model
    tools: [read_file]
    returns: {type: boolean}
    limits: {duration: 2m, calls: none}
  assistant:
    model: anthropic:claude-haiku-4-5
    tools: [read_file, find_contact, send_email, refund, git_add]
    delegates: [researcher]
    on_violation: continue
    resources: [wiki]
    limits: {iterations: 12}
examples:
  - agent: assistant
    call: send_email
    args: {to: x@other.example, body: hi}
    bind: {tenant: t1}
    expect: deny
"""


def write(folder, text, name="policy.yaml"):
    file = Path(folder, name)
    file.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return file


def tool(*keys, effect="read"):
    """A policy whose one tool, `t`, has these further keys, from line 5 on."""
    lines = (f"effect: {effect}", "timeout: 3s", *keys)
    return "tools:\n  t:\n" + "".join(f"    {line}\n" for line in lines)


def problems(policy, **options):
    with pytest.raises(PolicyError) as raised:
        load(policy, **options)
    return raised.value.problems


def bitjang(folder, *words):
    command = [sys.executable, "-m", "bitjang", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=100)
