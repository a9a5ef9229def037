"""Reads a policy."""
