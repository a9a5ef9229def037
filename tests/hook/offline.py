"""Runs a real coding client against a scripted model, where loopback is the only network.

`drive` starts this file again in a new network namespace, with a cleared environment and a
throwaway home. There it serves the model, runs the client, and prints what the model was told.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODULES = Path(__file__).resolve().parents[1] / "clients" / "node_modules"
CLAUDE = next(MODULES.glob("@anthropic-ai/claude-code-linux-*/claude"), None)
RESULTS = ("tool_result", "function_call_output", "custom_tool_call_output")

_CODEX_SETTINGS = {
    "model": '"scripted"',
    "model_provider": '"scripted"',
    "model_providers.scripted": '{name="scripted", base_url="URL/v1", env_key="KEY"}',
    "check_for_update_on_startup": "false",
    "web_search": '"disabled"',
    **dict.fromkeys(["analytics.enabled", "feedback.enabled"], "false"),
    **dict.fromkeys(["features.plugins", "features.apps"], "false"),
}
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


def drive(client, project, environment, calls, *, options=(), faults=()):
    """Has the model make `calls`, each (tool, input), and returns the text of each result.

    `faults` has shell lines that are run just before the call with that number.
    """
    job = {"client": client, "calls": calls, "options": options, "faults": dict(faults)}
    # The PID namespace ends whatever the client has left running.
    namespaces = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    done = subprocess.run(
        [*namespaces, "sh", "-c", '"$@"; exit', "sh", sys.executable, "-I", __file__],
        input=json.dumps(job),
        cwd=project,
        env=environment,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert len(results) == len(calls), (results, done.stderr)
    return results


def codex_hooks(place):
    """The hooks that Codex finds in the project, as it lists them to its own interface."""
    offline = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]
    command = [*offline, "node", MODULES / "@openai/codex/bin/codex.js", "app-server"]
    client = {"clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": client},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(place.project)]}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=place.project, env=place.environment, **pipes) as codex:
        print(*map(json.dumps, messages), sep="\n", file=codex.stdin, flush=True)
        answer = next(each for each in map(json.loads, codex.stdout) if each.get("id") == 2)
        codex.kill()
    return answer["result"]["data"][0]["hooks"]


class Model(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "count" in self.path.lower():
            return self.reply(json.dumps({"input_tokens": 1, "totalTokens": 1}), "application/json")
        results, call = list(results_in(request)), None
        # A request with no tools is the client's own, such as for a title.
        if request.get("tools"):
            if len(results) >= len(self.server.results):
                self.server.results, self.server.request = results, request
            if fault := self.server.faults.pop(str(len(results)), None):
                subprocess.run(fault, shell=True, check=True)
            call = next(iter(self.server.calls[len(results) :]), None)
        if "/messages" in self.path:
            events = anthropic_events(call, len(results), request["model"])
        elif "/responses" in self.path:
            events = responses_events(call, len(results))
        else:
            part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "ok"}
            content = {"role": "model", "parts": [part]}
            events = [{"candidates": [{"content": content, "finishReason": "STOP"}]}]
            if "stream" not in self.path:
                return self.reply(json.dumps(events[0]), "application/json")
        names = (f"event: {each['type']}\n" if "type" in each else "" for each in events)
        lines = (f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, events, strict=True))
        return self.reply("".join(lines), "text/event-stream")

    def reply(self, text, kind):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def results_in(request):
    for turn in request.get("messages") or request.get("input") or request["contents"]:
        inner = turn.get("parts") or turn.get("content")
        for part in [turn, *(inner if isinstance(inner, list) else ())]:
            if part.get("type") in RESULTS or "functionResponse" in part:
                said = part.get("content") or part.get("output") or part.get("functionResponse")
                yield said if isinstance(said, str) else json.dumps(said)


def anthropic_events(call, number, model):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "ok"}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"model": model, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def responses_events(call, number):
    text = [{"type": "output_text", "text": "ok"}]
    item = {"type": "message", "role": "assistant", "id": "m", "content": text}
    if call:
        namespace, _, name = call[0].rpartition(".")
        item = {"call_id": f"call_{number}", "name": name, "namespace": namespace or None}
        if isinstance(call[1], str):
            item |= {"type": "custom_tool_call", "input": call[1]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": {"id": f"r{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{number}", "usage": usage}},
    ]


def launch(client, url, options, prompt="go"):
    """The client's command, and the variables that point it at the scripted model."""
    if client == "codex":
        settings = [f"-c{k}={v.replace('URL', url)}" for k, v in _CODEX_SETTINGS.items()]
        program = ["node", MODULES / "@openai/codex/bin/codex.js", "exec", *settings]
        flags = ["-s", "danger-full-access", "--dangerously-bypass-hook-trust"]
        return [*program, *flags, *options, prompt], {"KEY": "dummy"}
    if client == "gemini":
        file = Path.home() / ".gemini" / "settings.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(_GEMINI_SETTINGS))
        program = ["node", MODULES / "@google/gemini-cli/bundle/gemini.js"]
        variables = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url}
        flags = ["-m", "gemini-2.5-pro", "--yolo", *options, "-p", prompt]
        return [*program, *flags], variables | {"GEMINI_CLI_NO_RELAUNCH": "true"}
    quiet = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"]
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
    variables |= dict.fromkeys(quiet, "1")
    if client == "sdk":  # `options` is the application's script.
        return [sys.executable, *options, CLAUDE, prompt], variables
    flags = ["--model", "claude-sonnet-4-5", "--permission-mode", "default", *options]
    return [CLAUDE, "-p", prompt, *flags, "--allowedTools", "Read,Edit,Write"], variables


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run([shutil.which("ip") or "/usr/sbin/ip", "link", "set", "lo", "up"], check=True)
    job = json.load(sys.stdin)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    server.calls, server.results, server.request = job.pop("calls"), [], None
    server.faults = job.pop("faults")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    command, variables = launch(url=f"http://127.0.0.1:{server.server_port}", **job)
    streams = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr}
    subprocess.run(command, env=os.environ | variables, **streams)
    (Path.home() / "last-request.json").write_text(json.dumps(server.request))
    print(json.dumps(server.results))


if __name__ == "__main__":
    main()
