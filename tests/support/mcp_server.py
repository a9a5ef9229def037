"""An MCP server whose tools are the functions of a Python file, on the official SDK.

    python mcp_server.py FILE [PORT]

The tools are the file's `TOOLS`, or else its public functions. With PORT, it serves Streamable
HTTP on loopback. A file may also define `setup(server)`, to add resources and prompts.
"""

import inspect
import runpy
import sys

from mcp.server.mcpserver import MCPServer


def main(file, port=None):
    names = runpy.run_path(file, run_name="served")
    own = [
        value
        for name, value in names.items()
        if inspect.isfunction(value) and value.__module__ == "served"
        if not name.startswith("_") and name != "setup"
    ]
    server = MCPServer("test", log_level="CRITICAL")
    for function in names.get("TOOLS", own):
        server.add_tool(function)
    if "setup" in names:
        names["setup"](server)
    if port is None:
        server.run()
    else:
        server.run("streamable-http", host="127.0.0.1", port=int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
