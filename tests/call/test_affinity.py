"""A call never changes which processors a thread may use."""

import os
import sys

import pytest
from support.project import read

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinities")


def test_the_tool_and_its_caller_keep_all_their_processors(project):
    def processors(n: int):
        return sorted(os.sched_getaffinity(0))

    allowed = processors(0)
    run = project.start({processors: read("n")})
    assert [run.call("processors", {"n": n}).unwrap() for n in range(20)] == [allowed] * 20
    assert processors(0) == allowed


def test_a_service_that_may_not_set_an_affinity_is_not_killed(project):
    code = """
        import pyseccomp
        from bitjang import safe_tool

        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.add_rule(pyseccomp.KILL_PROCESS, "sched_setaffinity")
        rules.load()

        @safe_tool(effect="read", timeout="20s")
        def tool():
            return "ran"

        print(tool().unwrap())
    """
    assert project.python(code) == "ran"
