"""Rewrites the tables of keys in docs/policy.md from the descriptions in the policy's schema.

A table follows a mark that names its part of the schema, as in `<!-- keys: Tool -->`. Several small
parts share a table as `<!-- keys: rate=Rate approvers=Approvers -->`, each with the key above it.
"""

import re
from pathlib import Path
from typing import Any

from bitjang._policyfile.schema import json_schema

REFERENCE = Path(__file__).parents[1] / "docs/policy.md"
TABLE = re.compile(r"(<!-- keys: (.+) -->\n\n)(?:\|.*\n)*")


def described_keys(part: dict[str, Any]) -> dict[str, str]:
    keys = {name: key["description"] for name, key in part.get("properties", {}).items()}
    for form in part.get("anyOf", []):
        keys |= described_keys(form)
    return keys


def with_current_tables(page: str) -> str:
    schema = json_schema()
    parts = {"Policy": schema, **schema["definitions"]}

    def table(mark: re.Match[str]) -> str:
        head = ["Under", "Key", "Meaning"] if "=" in mark[2] else ["Key", "Meaning"]
        rows = [head, ["---"] * len(head)]
        for entry in mark[2].split():
            parent, _, part = entry.rpartition("=")
            for index, (key, meaning) in enumerate(described_keys(parts[part]).items()):
                under = ["" if index else f"`{parent}`"] if parent else []
                rows.append([*under, f"`{key}`", meaning])
        return mark[1] + "".join(f"| {' | '.join(row)} |\n" for row in rows)

    return TABLE.sub(table, page)


if __name__ == "__main__":
    REFERENCE.write_text(with_current_tables(REFERENCE.read_text()))
