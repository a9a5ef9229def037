"""The client side of MCP: starts or contacts a server, and exchanges messages with it.

A `Connection` keeps one server available. It speaks JSON-RPC through a `Peer`, over a `Transport`
that is a child process's pipes or HTTP. Nothing here judges a call; that is the guard's work.
"""
