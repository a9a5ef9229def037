from bitjang import Guard


def test_a_relative_name_vouches_for_the_path_that_the_tool_receives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "docs"
    folder.mkdir()
    policy = {
        "version": 1,
        "audit": str(tmp_path / "audit.jsonl"),
        "store": str(tmp_path / "state.db"),
        "known": {"path": ["./docs/open/*"]},
        "tools": {
            "listing": {"effect": "read", "timeout": "10s", "result": {"vouches": {".": "path"}}},
            "touch": {
                "effect": "write",
                "timeout": "10s",
                "args": {"path": {"path": {"under": [str(folder)]}, "vouched": "path"}},
            },
        },
        "agents": {"clerk": {"tools": ["listing", "touch"]}},
    }
    tools = {"listing": lambda: ["notes/listed.md"], "touch": lambda path: None}
    with (
        Guard(policy, tools) as guard,
        guard.start("clerk", prompt="notes/asked.md를 고쳐 줘", bind={"log": "bound.md"}) as run,
    ):
        assert run.call("listing", {}).status == "ok"
        paths = ["notes/listed.md", "notes/asked.md", "bound.md", "open/a", "listed.md"]
        verdicts = [run.check("touch", {"path": path}).verdict for path in paths]
    assert verdicts == ["allow", "allow", "allow", "allow", "ask"]
