"""The MCP proxy, `bitjang mcp`, which stands between one client and an agent's servers.

The proxy is itself a server to the `client`, and a client to each `backend`, so the two sides may
speak different generations of the protocol. `stdio` reads the client's messages, and `relay`
decides where each one goes. `calls` takes a call through the guard, `forwarding` sends it to its
server, and `replies` writes what the client gets.
"""
