"""Checks a call's arguments against its tool's entry, and describes them to the model."""
