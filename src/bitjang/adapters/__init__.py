"""Guards for other frameworks' tools."""
