"""Whether something trustworthy has named a value. All pure: the run's state is kept elsewhere."""

from .known import check_known, is_known
from .normal_forms import keys, spellings
from .prompt import in_prompt
from .results import vouchers
from .weblinks import links

__all__ = ["check_known", "in_prompt", "is_known", "keys", "links", "spellings", "vouchers"]
