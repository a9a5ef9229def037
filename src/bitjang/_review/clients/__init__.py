"""Reads the MCP servers in a client's configuration, as that client does.

files.py finds the entries, entries.py reads one, and variables.py keeps its secrets out of the
policy. replacement.py writes the one entry that takes the place of them all.
"""
