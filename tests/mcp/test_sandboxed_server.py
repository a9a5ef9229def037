import sys
from pathlib import Path

import pytest
from support.mcp_wire import PUPPET, echoed, stage, status

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def test_a_sandboxed_server_reads_only_its_grants_and_is_restarted(tmp_path, attach):
    work = tmp_path / "work"
    work.mkdir()
    (work / "given.json").write_text("1")
    (tmp_path / "private.json").write_text("2")
    script = Path(PUPPET[-1]).read_text()
    command = [*PUPPET[:-1], "-c", f"import os; os.chdir('work')\n{script}"]
    server = {"command": command, "sandbox": {"write": ["./work"]}}
    stage(tmp_path, top={"servers": {"s": server}})
    for name in ("tools.json", "results.json"):
        (tmp_path / name).rename(work / name)
    proxy = attach()
    assert echoed(proxy.do(["file", "given.json"])) == 1
    assert status(proxy.do(["file", "../private.json"])) == ("error", "maybe")
    assert echoed(proxy.do(["file", "given.json"])) == 1
    assert "private.json" in proxy.log
