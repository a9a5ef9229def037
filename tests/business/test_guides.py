"""The first policy and program of each guide print what the guide says."""

import re
from pathlib import Path

import pytest

from bitjang._policyfile import load

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["business.md", "questions.md"])
def test_the_guide_is_true(project, page):
    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)

    for policy in reversed(blocks("yaml")):
        load(project.file("policy.yaml", policy))
    assert project.python("\n".join(blocks("python"))) == blocks("text")[0].strip()
