"""Reads the trail against a policy."""
