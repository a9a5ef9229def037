"""The first policy and program of each guide print what the guide says."""

import re
from pathlib import Path

import pytest

from bitjang._policyfile import load

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["business.md", "questions.md"])
def test_the_guide_is_true(project, page):
    # The approvals page has an application of its own, which tests/web/test_page.py runs.
    guide = (DOCS / page).read_text().partition("\n## The approvals page\n")[0]

    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", guide, re.DOTALL)

    for policy in reversed(blocks("yaml")):
        load(project.file("policy.yaml", policy))
    assert project.python("\n".join(blocks("python"))) == blocks("text")[0].strip()


def test_the_policy_that_asks_less_loads(project):
    guide = (DOCS / "provenance.md").read_text()
    asking_less = re.search(r"## Asking less.*?```yaml\n(.*?)```", guide, re.DOTALL)[1]
    assert load(project.file("policy.yaml", asking_less)).remember
