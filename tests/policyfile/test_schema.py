import json
import re
from pathlib import Path

import jsonschema_rs
import pytest
import yaml
from click.testing import CliRunner
from support.policies import FULL, tool, write

from bitjang._cli import main
from bitjang._policyfile import load
from bitjang._policyfile.reading import keys_of
from bitjang._policyfile.schema import every_shape

ROOT = Path(__file__).parents[2]
SCHEMA = (ROOT / "policy.schema.json").read_text()
VALIDATOR = jsonschema_rs.validator_for(json.loads(SCHEMA), offline=True)
REFERENCE = (ROOT / "docs/policy.md").read_text()
SHIPPED = sorted(file for name in ("examples", "bench") for file in (ROOT / name).rglob("*.yaml"))


def test_the_committed_schema_is_current():
    printed = CliRunner().invoke(main, ["schema"]).stdout
    assert json.loads(printed) == json.loads(SCHEMA), "run: bitjang schema > policy.schema.json"


def test_the_schema_accepts_real_policies():
    for text in (FULL, *(file.read_text() for file in SHIPPED)):
        VALIDATOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "key",
    [
        "retrys: 1",
        "poll: 3",
        "isolation: docker",
        "args: {x: all}",
        "args: {x: {fields: {y: {url: {host: [a.example]}}}}}",
        "result: {vouches: {a: {when: {b: c}}}}",
    ],
)
def test_the_schema_marks_mistakes_at_any_depth(key):
    assert VALIDATOR.is_valid(yaml.safe_load(tool()))
    assert not VALIDATOR.is_valid(yaml.safe_load(tool(key)))


def test_the_reference_names_every_key():
    keys = {key for shape in every_shape().values() for key in keys_of(shape)}
    assert {key for key in keys if f"`{key}`" not in REFERENCE} == set()


def test_every_policy_in_the_reference_loads(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)
    assert blocks
    for text in blocks:
        load(write(tmp_path, text))
        VALIDATOR.validate(yaml.safe_load(text))
