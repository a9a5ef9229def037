"""Guards a coding agent's own tools, through the hooks that its client calls.

The client runs `thin_client.py` for each event. That passes the event to the `resident` process,
where a dialect (`claude`, `codex`, `gemini`) turns it into one of `events`, and `gateway` takes it
through the kernel. The client runs its tools itself, between two events. A sandboxed shell line is
the exception: the client is told to run the thin client in its place, and `lines` runs the line.

`settings` puts the hook into a client's configuration, and `draft` writes a first policy.
"""
