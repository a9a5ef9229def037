from pathlib import Path

import pytest
from support.fleet import App


@pytest.fixture
def app(tmp_path):
    return App(tmp_path, str(tmp_path / "state.db"))


def halted(app):
    with app.guard() as guard:
        return guard.start("clerk").halted


def break_the_audit(app):
    app.policy["audit"] = str(Path(app.effects, "audit.jsonl"))
    app.save()


def test_stop_and_resume_are_recorded_with_who_did_it(app):
    assert app.cli("stop", "clerk", "--by", "kim").exit_code == 0
    assert halted(app)
    assert app.cli("resume", "clerk", "--by", "lee").exit_code == 0
    assert not halted(app)
    assert app.cli("resume", "clerk").output == "clerk is not stopped.\n"
    records = app.records("stop") + app.records("resume")
    assert [(each["agent"], each["by"]) for each in records] == [("clerk", "kim"), ("clerk", "lee")]


@pytest.mark.parametrize("command", ["stop", "resume"])
def test_a_misspelt_agent_is_an_error(app, command):
    result = app.cli(command, "clerc")
    assert (result.exit_code, "there are: clerk, helper" in result.output) == (2, True)


def test_without_an_audit_a_stop_holds_and_a_resume_does_not(app):
    break_the_audit(app)
    result = app.cli("stop", "clerk")
    assert (result.exit_code, "is stopped, but that is not recorded" in result.output) == (1, True)
    assert app.cli("resume", "clerk").exit_code == 1
    assert "clerk is not stopped" not in app.cli("resume", "clerk").output


def test_a_stop_that_failed_says_so(app):
    Path(app.store).write_text("not a database" * 100)
    result = app.cli("stop", "clerk")
    assert result.exit_code == 1
    assert "clerk was NOT stopped" in result.output and "corrupt" in result.output


def test_a_tool_whose_entry_is_in_code_does_not_block_the_kill_switch(app):
    app.policy["agents"]["clerk"]["tools"].append("decorated")
    app.save()
    assert app.cli("stop", "clerk").exit_code == 0
    assert len(app.records("stop")) == 1


def test_a_policy_that_does_not_load_stops_nothing(app):
    Path(app.file).write_text("agents: [clerk]")
    assert app.cli("stop", "clerk").exit_code == 2
    assert not Path(app.store).exists()
