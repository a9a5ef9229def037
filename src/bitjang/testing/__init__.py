"""Helpers for testing a policy."""
