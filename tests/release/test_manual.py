"""The manual's first pages, followed as a newcomer would, in an empty folder."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from bitjang._policyfile.schema import every_shape

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S)


@pytest.mark.parametrize(
    "page", ["README.md", "README.ko.md", "docs/tutorial.md", "docs/python.md"]
)
def test_a_page_does_what_it_says(project, page):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    compared = 0
    for lead, language, code, output in BLOCK.findall((ROOT / page).read_text()):
        if name := re.search(r"(?:Save this as|다음을) `(.+?)`", lead):
            project.file(name[1], code)
        elif language == "python":
            assert project.python(code) == output.strip()
            compared += 1
        elif language == "console":
            for command in re.findall(r"^\$ (.*)", code, re.M):
                subprocess.run(command, shell=True, cwd=project.folder, env=env, check=True)
    assert compared


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_reference_describes_every_key_once_and_as_the_schema_does():
    script = runpy.run_path(str(ROOT / "scripts/policy_keys.py"))
    page = script["REFERENCE"].read_text()
    assert script["with_current_tables"](page) == page, "run: python scripts/policy_keys.py"
    marks = " ".join(parts for _, parts in script["TABLE"].findall(page))
    assert sorted(re.sub(r"\w+=", "", marks).split()) == sorted(every_shape())
