"""Decides whether something trustworthy has named a value, such as an address or a URL.

Once a run has read untrusted text, a sensitive argument needs such a source. Values are compared by
key, which is their normal form (`normal_forms`). There are three sources: the user's own words
(`prompt`), the policy's list (`known`), and fields of a tool's result that the policy trusts
(`results`). `weblinks` finds the links in a text, and `boundaries` says where a value ends in
prose. All of it is pure: the run's state is kept by the core.
"""

from .known import check_known, is_known
from .normal_forms import is_readable, keys, keys_or_text, spellings
from .prompt import in_prompt, in_quotes
from .results import vouchers
from .weblinks import links

__all__ = [
    "check_known",
    "in_prompt",
    "in_quotes",
    "is_known",
    "is_readable",
    "keys",
    "keys_or_text",
    "links",
    "spellings",
    "vouchers",
]
