import os
import signal

import pytest
from hypothesis import settings
from support.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_skipped = []

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    """No test may pick up a key, an endpoint or an environment from the machine."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name == "BITJANG_ENV":
            monkeypatch.delenv(name)
    # `bitjang doctor` looks for hooks in these folders, which default to the real home's.
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


def pytest_runtest_logreport(report):
    if report.skipped:
        _skipped.append(report.nodeid)


pytest_collectreport = pytest_runtest_logreport


def pytest_sessionfinish(session):
    if _skipped and os.environ.get("BITJANG_TEST_NO_SKIPS") and session.exitstatus == 0:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if _skipped and os.environ.get("BITJANG_TEST_NO_SKIPS"):
        terminalreporter.write_line(f"FAILED: {len(_skipped)} skipped, and CI allows no skip")
