from click.testing import CliRunner

from bitjang._cli import main


def assert_verifies(location):
    result = CliRunner().invoke(main, ["audit", "verify", str(location)])
    assert result.exit_code == 0, result.output
