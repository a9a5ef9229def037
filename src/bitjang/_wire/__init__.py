"""The providers' message formats."""
