"""The model providers' message formats."""
