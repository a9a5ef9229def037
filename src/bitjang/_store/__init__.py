"""What outlives a process: named runs, rates, approvals and the kill switch."""

from .forgetting import Forgotten
from .store import Store, open_store
from .transaction import Transaction

__all__ = ["Forgotten", "Store", "Transaction", "open_store"]
