"""What a sandboxed program sends to the proxy, and the files of git that a project brings."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from . import target

REQUESTS = [
    b"CONNECT secure.example:443 HTTP/1.1\r\nHost: secure.example\r\n\r\n",
    b"POST http://a.plain.example:80/b?c HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\nab",
    b"GET http://[::1]:8080 HTTP/1.0\r\nProxy-Authorization: Basic YQ==\r\nConnection: x\r\n\r\n",
]


@target(REQUESTS)
def proxy_request(folder):
    """Both of the proxy's connections are pairs of sockets, so nothing leaves the process."""
    from bitjang._workers.sandbox import proxy
    from bitjang._workers.sandbox.plan import Grants

    plain = ("*.plain.example", "[::1]:8080")
    grants = Grants(hosts=("secure.example", *plain), plain_hosts=plain)
    # The client shuts its end to say that the request is over, and has not hung up.
    proxy._has_hung_up = lambda client: False

    def exchange(request):
        client, served = socket.socketpair()
        onward, origin = socket.socketpair()
        reached = []
        proxy.connect = lambda host, port, *_: reached.append((host, port)) or onward
        with client, onward, origin:
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
            proxy._serve(served, proxy.Gateway(grants), 0)
            onward.close()
            return reached, origin.recv(1 << 16), client.recv(1 << 16)

    assert all(exchange(sample)[0] for sample in REQUESTS), "a sample is no longer let through"

    def check(request):
        reached, sent, answer = exchange(request)
        if not reached:
            assert answer.startswith(b"HTTP/1.1 4") and not sent
            return
        [(host, port)], is_tunnel = reached, request.startswith(b"CONNECT ")
        name = host.lower().removesuffix(".")
        if name == "secure.example":
            assert is_tunnel and port == 443
        else:
            assert port in ((80, 443) if name.endswith(".plain.example") else (8080,))
            assert name.endswith(".plain.example") or name.startswith("[")
        if not (is_tunnel and answer):
            fields = sent.partition(b"\r\n\r\n")[0].lower().splitlines()[1:]
            [named] = (field for field in fields if field.startswith(b"host:"))
            assert named.startswith(f"host: {host.lower()}".encode())
            assert not any(field.startswith(b"proxy-authorization:") for field in fields)

    return check


@target([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\n\r\nbody\r\n\r\n"])
def proxy_response(folder):
    from bitjang._workers.sandbox.proxy import _AddConnectionClose

    def edited(data, size):
        edit = _AddConnectionClose()
        return b"".join(edit(data[at : at + size]) for at in range(0, len(data), size))

    def check(data):
        whole = edited(data, len(data) + 1)
        assert whole == edited(data, 1) == edited(data, 7)
        if b"Connection" not in data:
            assert data.startswith(whole.replace(b"Connection: close\r\n", b"", 1))

    return check


def git(folder, *words):
    """The entries that it prints, or none if it fails."""
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True)
    return [] if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]


@target(['[include]\npath = ../a.conf\n[includeIf "gitdir:/x/"]\npath = "../b c"\n', "[a]\nb=c"])
def git_config(folder):
    """Git only reads this configuration, and runs nothing that it names."""
    from bitjang._hook.draft import _git_paths
    from bitjang._workers.sandbox.git import _quoted

    project = folder / "project"
    git(folder, "init", "-q", "project")
    config = project / ".git/config"

    def check(text):
        config.write_bytes(f"[user]\nname = {_quoted(text)}\n".encode())
        assert "\0" in text or git(project, "config", "-z", "user.name") == [text]
        config.write_bytes(text.encode())
        kept = [project / each for each in _git_paths(project, project)[1]]
        query = "-z", "--type=path", "--get-regexp", r"^include(if\..*)?\.path$"
        for entry in git(project, "config", *query):
            included = Path(os.path.realpath(config.parent / entry.partition("\n")[2]))
            if project in included.parents and project / ".git" not in kept:
                assert any(included.is_relative_to(each) for each in kept)

    return check


@target([b"gitdir: ../main/.git\n", b"gitdir: ../link/.git/../.git\r\n"])
def git_pointer(folder):
    from bitjang._workers.sandbox import repositories
    from bitjang._workers.sandbox.plan import Unenforceable

    git(folder, "init", "-q", "main")
    (folder / "link").symlink_to("main")
    tree = folder / "tree"
    tree.mkdir()

    def check(pointer):
        (tree / ".git").write_bytes(pointer)
        words = ["git", "rev-parse", "--absolute-git-dir"]
        done = subprocess.run(words, cwd=tree, capture_output=True)
        with suppress(Unenforceable):
            controls = repositories.find([str(tree)]).controls
            if done.returncode == 0:
                assert {f"{tree}/.git", f"{os.fsdecode(done.stdout[:-1])}/config"} <= {*controls}

    return check
