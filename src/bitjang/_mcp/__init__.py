"""The MCP proxy, `bitjang mcp`, which stands between a client and a server.

`stdio` reads the client's messages, and `relay` decides where each one goes. `calls` takes a call
through the guard, `forwarding` sends it to the server, and `replies` writes what the client gets.
"""
