"""`bitjang hook install` and `uninstall`, what `doctor` says of them, and the draft."""

import json
import os

import pytest
import yaml
from hook.workplace import Workplace, shell
from hypothesis import given
from hypothesis import strategies as st

from bitjang import BitjangError
from bitjang._hook import json_text
from bitjang._hook.clients import CLIENTS
from bitjang._hook.settings import Settings

POLICY = """
    tools: {read: {effect: read, timeout: 3s, args: {path: any}}}
    agents: {coder: {tools: [read]}}
"""
OWN_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint.sh"}]}
AS_PEOPLE_SAVE_IT = (
    '\ufeff{\r\n\t// My théme: "dark", not /* light */\r\n\t"theme": "http://x", /* ] */\r\n'
    f'\t"hooks": {{"BeforeTool": [{json.dumps(OWN_HOOK)}]}} // The end.\r\n}}'
)


@pytest.fixture
def place():
    with Workplace() as made:
        made.file("policy.yaml", POLICY)
        yield made


def install(place, client, *more):
    return place.bitjang("hook", "install", "policy.yaml", "coder", "--client", client, *more)


def test_the_rest_of_the_settings_is_kept_to_the_byte(place):
    real = place.home / "dotfiles.json"
    real.write_bytes(AS_PEOPLE_SAVE_IT.encode())
    real.chmod(0o640)
    (place.home / ".gemini").mkdir()
    (place.home / ".gemini" / "settings.json").symlink_to(real)
    assert install(place, "gemini", "--user").returncode == 0
    once = real.read_bytes()
    theirs, ours = json_text.parse(once.decode())["hooks"]["BeforeTool"]
    assert theirs == OWN_HOOK and ours["hooks"][0]["timeout"] == 30_000
    assert install(place, "gemini", "--user").returncode == 0
    assert real.read_bytes() == once
    assert "Removed" in place.bitjang("hook", "uninstall", "--client", "gemini", "--user").stdout
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (AS_PEOPLE_SAVE_IT.encode(), 0o640)


def test_doctor_tries_each_hook_and_uninstall_leaves_nothing(place):
    place.environment["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    assert "none is installed" in place.bitjang("doctor").stdout
    install(place, "gemini")
    assert "Add .claude/settings.local.json to .gitignore" in install(place, "claude").stdout
    done = place.bitjang("doctor")
    assert done.returncode == 0 and done.stdout.count(f"coder of {place.policy}") == 2
    relative = place.environment | {"PATH": place.environment["PATH"] + ":"}
    assert "Your PATH" in place.bitjang("doctor", env=relative).stdout
    assert "Your PATH" not in done.stdout

    place.bitjang("hook", "uninstall", "--client", "gemini")
    assert "/hooks" in install(place, "codex").stdout
    done = place.bitjang("doctor")
    assert done.returncode == 1 and "does not show it as trusted" in done.stdout

    settings = place.project / ".claude" / "settings.local.json"
    settings.write_text(settings.read_text().replace(" || ", "; touch ran || "))
    place.file("policy.yaml", "tools: 3")
    done = place.bitjang("doctor")
    assert done.returncode == 1 and done.stdout.count("WRONG") == 2
    assert "policy.yaml:1" in done.stdout and not (place.project / "ran").exists()

    assert "Removed" in place.bitjang("hook", "uninstall", "--client", "codex").stdout
    assert not (place.project / ".codex").exists()


def test_a_folder_that_gemini_does_not_trust_is_reported(place, monkeypatch):
    monkeypatch.chdir(place.project)
    monkeypatch.setattr(os, "environ", place.environment)
    settings, here, above = Settings(CLIENTS["gemini"], user=True), place.project, place.root
    settings.install("policy.yaml", "coder")
    for rules, is_trusted in [
        ({}, False),
        ({f"{here}": "TRUST_FOLDER"}, True),
        ({f"{above}/beside": "TRUST_PARENT"}, True),
        ({f"{above}": "TRUST_FOLDER", f"{here}": "DO_NOT_TRUST"}, False),
    ]:
        place.file(place.home / ".gemini/trustedFolders.json", json.dumps(rules))
        works, detail = settings.trial()
        assert (works, "does not trust" in detail) == (is_trusted, not is_trusted)
    anywhere = {"security": {"folderTrust": {"enabled": False}}}
    settings.file.write_text(json.dumps(json.loads(settings.file.read_text()) | anywhere))
    assert settings.trial()[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [('"hooks": [', '"matcher": "Read", "hooks": ['), ('"timeout": 30', '"timeout": 1')],
)
def test_a_hook_that_was_narrowed_is_reported_and_installed_again(place, monkeypatch, old, new):
    monkeypatch.chdir(place.project)
    monkeypatch.setattr(os, "environ", place.environment)
    settings = Settings(CLIENTS["claude"], user=False)
    settings.install("policy.yaml", "coder")
    right = settings.file.read_text()
    settings.file.write_text(right.replace(old, new))
    assert "edited" in settings.trial()[1]
    settings.install("policy.yaml", "coder")
    assert settings.file.read_text() == right


@pytest.mark.parametrize("folder", ["project", "home"])
def test_another_file_that_turns_hooks_off_is_named(place, folder):
    other = place.file(place.root / folder / ".claude/settings.json", '{"disableAllHooks": true}')
    assert str(other) in install(place, "claude").stdout


@pytest.mark.parametrize(
    ("client", "start", "why"),
    [("claude", "// a\n", "comment"), ("codex", "/**/", "comment"), ("codex", "\ufeff", "mark")],
)
def test_settings_that_the_client_would_skip_are_reported(place, monkeypatch, client, start, why):
    monkeypatch.chdir(place.project)
    monkeypatch.setattr(os, "environ", place.environment)
    settings = Settings(CLIENTS[client], user=False)
    place.file(settings.file, '{"page": "http://a/*b*/"}')
    settings.install("policy.yaml", "coder")
    settings.file.write_text(start + settings.file.read_text())
    works, detail = settings.trial()
    assert not works and why in detail
    assert settings.uninstall()
    with pytest.raises(BitjangError, match=why):
        settings.install("policy.yaml", "coder")
    assert settings.file.read_text() == start + '{"page": "http://a/*b*/"}'


def test_init_says_what_comes_next(place):
    said = place.bitjang("init", "--coding", "-o", "new.yaml").stdout
    assert "TODO" not in said and "bitjang hook install new.yaml coder" in said


def test_nothing_is_written_over_broken_settings_or_for_a_wrong_agent(place):
    settings = place.file(".claude/settings.local.json", '{\n"a": 1,}')
    done = install(place, "claude")
    assert done.returncode == 1 and "line 2" in done.stderr
    assert settings.read_text() == '{\n"a": 1,}'
    done = place.bitjang("hook", "install", "policy.yaml", "codr", "--client", "codex")
    assert done.returncode == 2 and "coder" in done.stderr
    assert not (place.project / ".codex").exists()


_TEXT = st.text('a"\\/*,:{}[] \n', max_size=5)
_JSON = st.recursive(
    st.none() | st.integers() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_TEXT, _JSON, max_size=3), _JSON, st.sampled_from([None, 2, "\t"]))
def test_an_edit_of_json_changes_only_its_own_member(settings, value, indent):
    text = json.dumps(settings, indent=indent)
    added = json_text.append(text, (), value, "new")
    assert json_text.parse(added) == settings | {"new": value}
    assert json_text.remove(added, ["new"]) == text
    for key in settings:
        rest = {name: each for name, each in settings.items() if name != key}
        assert json_text.parse(json_text.remove(text, [key])) == rest


def test_the_draft_fits_its_project_and_one_screen(place):
    place.file("package.json", "{}")
    place.file("package-lock.json", '{"resolved": "https://packages.example/a.tgz"}')
    place.file("tests/fixture.pem")
    place.make_repository()
    for name in ("api/.env.local", "api/.env.example", "odd: [name].key", "hooks/pre-commit"):
        place.file(name)
    place.file("team.gitconfig", "[core]\nhooksPath = hooks\n")
    place.run("git config include.path ../team.gitconfig")
    text = place.draft()
    entry = yaml.safe_load(text)["tools"]["shell"]
    assert set(entry["sandbox"]["hide"]) == {
        ".bitjang",
        ".env",
        "api/.env.local",
        "odd: [name].key",
    }
    assert {"hooks", "team.gitconfig"} < set(entry["sandbox"]["read_only"])
    assert entry["sandbox"]["hosts"] == ["packages.example"]
    assert "npm publish" in entry["args"]["command"]["command"]["ask"]
    assert len(text.splitlines()) <= 60
    assert place.bitjang("check", "policy.yaml").returncode == 0


def test_in_the_lower_tier_the_draft_loads_and_says_what_it_gave_up(place):
    assert "GIVEN UP" in place.draft(BITJANG_SANDBOX="landlock")
    session = place.session("claude", BITJANG_SANDBOX="landlock")
    assert session.call(*shell("claude", "git status")).whole == {}
    assert "approve" in session.before(*shell("claude", "cat .env")).reason
