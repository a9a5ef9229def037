from __future__ import annotations

import json

import click

from .._policyfile.schema import json_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a policy, for editors."""
    click.echo(json.dumps(json_schema(), indent=2))
