"""`bitjang run`: the agent loop, from a terminal."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from typing import Any

import click
from rich.console import Console

from .._base.policy import Policy
from .._base.printable import printable
from .._base.words import counted
from .._runtime.driver import drive
from .._runtime.guard import Guard, services_of
from .._runtime.run import session_of
from .._wire.history import BadHistory
from .._wire.model import Model, ModelError
from ..agent import AgentResult, model_for
from ..agent._loop import Conversation, NothingToAnswer
from ..agent._team import Team
from ._bind import bind_option
from ._control import by_option, need_agent
from ._transcript import TerminalApprover, Transcript, for_a_terminal


@click.command("run")
@click.argument("policy")
@click.argument("agent")
@click.argument("prompt", default="")
@bind_option
@click.option(
    "--run",
    "run_id",
    metavar="ID",
    help="Name the run, so that each PROMPT adds to it. Without PROMPT, go on where it stopped.",
)
@click.option("--model", metavar="PROVIDER:NAME", help="Instead of the `model` of AGENT.")
@click.option("--dry-run", is_flag=True, help="Check and record writes, but do not run them.")
@by_option
def command(
    policy: str,
    agent: str,
    prompt: str,
    bind: dict[str, Any],
    run_id: str | None,
    model: str | None,
    dry_run: bool,
    by: str,
) -> None:
    """Have AGENT answer PROMPT, on its model. Exit 0 only if it is done.

    The answer goes to standard output, and progress to standard error. Keys and endpoints come
    from ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL, or OPENAI_API_KEY and OPENAI_BASE_URL.
    """
    if not prompt.strip() and run_id is None:
        raise click.UsageError("give a PROMPT, or --run ID to go on with a run")
    transcript = Transcript(Console(stderr=True, highlight=False))
    at_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    approver = TerminalApprover(transcript, by) if at_terminal else None
    # Only a named run is saved, and any run may have to be resumed after a person's approval.
    name = os.urandom(8).hex() if run_id is None else run_id
    resume_words = ["bitjang", "run", policy, agent, "--run", name, *["--dry-run"] * dry_run]
    resume_command = shlex.join([*resume_words, *(["--model", model] if model else [])])
    resume_command += "  (and the same --bind)" if bind else ""

    with ExitStack() as stack:
        # What a tool prints is no part of the answer.
        stack.enter_context(redirect_stdout(sys.stderr))
        guard = stack.enter_context(Guard(policy, dry_run=dry_run, approver=approver))
        need_agent(services_of(guard).control, agent)
        agent_model, delegate_models = _models(services_of(guard).policy, agent, model)
        try:
            run = stack.enter_context(guard.start(agent, prompt=prompt, bind=bind, id=name))
        except ValueError as error:
            raise click.UsageError(printable(str(error))) from None
        transcript.tools = services_of(guard).policy.tools
        team = Team(delegate_models, transcript)
        # With `keep`, PROMPT adds to the saved conversation. Without --run there is none yet.
        conversation = Conversation(session_of(run), agent_model, team, keep=run_id is not None)
        with _errors_with_advice(name, resume_command), closing(transcript):
            result = drive(conversation.run())

    if result.text:
        click.echo(for_a_terminal(result.text))
    _say(_summary(result, name))
    if result.stop == "pending":
        for id in result.approval_ids:
            _say(f"Decide with: {shlex.join(['bitjang', 'approvals', 'approve', policy, id])}")
        _say(f"Then go on with: {resume_command}")
    sys.exit(0 if result.stop == "done" else 1)


@contextmanager
def _errors_with_advice(name: str, resume_command: str) -> Iterator[None]:
    """Rewords the loop's errors, and Ctrl-C, to tell the user what to do next."""
    try:
        yield
    except NothingToAnswer:
        raise click.UsageError(
            printable(f"run {name} has nothing left to do: give a PROMPT")
        ) from None
    except BadHistory as error:
        raise click.UsageError(printable(f"run {name}: {error}; use the same provider")) from None
    except ModelError as error:
        # Anything after the prompt is work that was done, which a fresh run would repeat.
        if error.history[1:]:
            raise ModelError(f"{error}\nGo on with: {resume_command}") from None
        raise
    except KeyboardInterrupt:
        _say(f"Interrupted. Go on with: {resume_command}")
        sys.exit(1)


def _models(policy: Policy, agent: str, override: str | None) -> tuple[Model, dict[str, Model]]:
    """The model of `agent`, and by name that of each agent that it can reach by delegation."""

    def build(label: str, where: str) -> Model:
        try:
            return model_for(label)
        except ValueError as error:
            raise click.UsageError(printable(f"{where}: {error}")) from None

    def declared(name: str) -> Model:
        return build(policy.agents[name].model or "", policy.source.cite("agents", name, "model"))

    if override is None and policy.agents[agent].model is None:
        raise click.UsageError(f"{agent} has no `model` in the policy; add one, or pass --model")
    own = declared(agent) if override is None else build(override, "--model")
    delegates: dict[str, Model] = {}
    reached = [agent]
    for parent in reached:
        for name in policy.agents[parent].delegates:
            if name not in delegates and policy.agents[name].model is not None:
                delegates[name] = declared(name)
                reached.append(name)
    return own, delegates


def _summary(result: AgentResult, name: str) -> str:
    usage = result.usage
    tokens = usage.input_tokens + usage.output_tokens
    spent = f"{counted(usage.turns, 'turn')}, {tokens:,} tokens"
    spent += f", {usage.cost:.4f} USD" if usage.cost else ""
    # A pending call's reason has just been shown, with the call.
    why = f": {result.reason}" if result.stop not in ("done", "pending") else ""
    return f"{result.stop} (run {name}; {spent}){why}"


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
