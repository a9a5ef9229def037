"""Listed hosts, through the proxy, with real clients and loopback servers."""

import asyncio
import functools
import select
import socket
import ssl
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from support.project import Project, read
from support.worker_tools import shell

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

TOOLS = """
    import socket, ssl, subprocess, urllib.request
    import httpx, requests

    def fetch(client: str, target: str, trust: str, url: str | None = None):
        if client == "urllib":
            context = ssl.create_default_context(cafile=trust)
            return urllib.request.urlopen(target, context=context).read()
        if client == "httpx":
            context = ssl.create_default_context(cafile=trust)
            reply = httpx.get(target, follow_redirects=True, verify=context)
        else:
            reply = requests.get(target, verify=trust)
        reply.raise_for_status()
        return reply.text

    def shell(line: str):
        return subprocess.run(["sh", "-ec", line], capture_output=True, check=True).stdout
"""
CLIENTS = ["urllib", "httpx", "requests"]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        if self.path.startswith("/to/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/to/"))
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


def serve(project, context=None):
    handler = functools.partial(Handler, directory=project.folder / "site")
    server = project.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    project.callback(server.shutdown)
    return server


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("hosts")) as project:
        project.file("site/page", "hello")
        project.file("host_tools.py", TOOLS)
        certify = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out trust.pem"
        )
        subprocess.run(certify.split(), cwd=project.folder, check=True, capture_output=True)
        trust = project.folder / "trust.pem"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(trust, project.folder / "key.pem")
        listed, secure, unlisted = serve(project), serve(project, context), serve(project)
        sandbox = {
            "read": ["trust.pem"],
            "hosts": [listed.host, f"inner.test:{unlisted.server_port}"],
        }
        common = {"isolation": "sandbox", "sandbox": sandbox, "retries": 0}
        rule = {"url": {"url": {"hosts": [secure.host]}}}
        guard = project.guard(
            {
                "fetch": read("client", "target", "trust", function="host_tools:fetch", args=rule)
                | common,
                "shell": read("line", function="host_tools:shell") | common,
            }
        )

        def fetch(client, target):
            args = {"client": client, "target": target, "trust": str(trust)}
            return guard.start("main").call("fetch", args)

        yield SimpleNamespace(**locals())


@pytest.mark.parametrize("client", CLIENTS)
def test_a_listed_host_is_reached_with_and_without_tls(world, client):
    assert world.fetch(client, f"http://{world.listed.host}/page").unwrap() == "hello"
    assert world.fetch(client, f"https://{world.secure.host}/page").unwrap() == "hello"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_redirect_to_an_unlisted_host_fails(world, client, scheme):
    target = f"http://{world.listed.host}/to/{scheme}://{world.unlisted.host}/page"
    outcome = world.fetch(client, target)
    assert outcome.status == "error" and "Blocked by the sandbox" in outcome.text
    assert not world.unlisted.seen


def test_a_rule_for_https_gives_no_plain_http(world):
    assert "https only" in world.fetch("urllib", f"http://{world.secure.host}/page").text


def test_a_listed_name_may_not_lead_to_a_private_address(world, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **named: resolve("127.0.0.1", *rest, **named)
    )
    outcome = world.fetch("urllib", f"http://inner.test:{world.unlisted.server_port}/page")
    assert "private address" in outcome.text
    assert not world.unlisted.seen


def test_git_and_pip_work_unchanged(world):
    site = world.project.folder / "site"
    identity = "-c user.name=a -c user.email=a@corp.example"
    subprocess.run(
        f"git init -q r; cd r; git {identity} commit -qm first --allow-empty; "
        "git update-server-info",
        shell=True,
        cwd=site,
        check=True,
    )
    world.project.file("site/simple/tiny/index.html", '<a href="tiny-7.0-py3-none-any.whl">a</a>')
    url = f"http://{world.listed.host}"
    line = f"""
        cd $TMPDIR; git clone -q {url}/r/.git copy; git -C copy log --format=%s
        pip=$(python -c 'import ensurepip; print(ensurepip.__path__[0])')/_bundled/pip-*.whl
        python $(echo $pip)/pip index versions tiny --disable-pip-version-check -i {url}/simple
    """
    output = world.guard.start("main").call("shell", {"line": line}).unwrap()
    assert "first" in output and "tiny (7.0)" in output


def test_a_connection_is_not_used_again_for_another_host(world, monkeypatch):
    # A server that keeps the connection open, although it was asked to close it.
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    parse = Handler.parse_request
    monkeypatch.setattr(
        Handler,
        "parse_request",
        lambda it: parse(it) and not setattr(it, "close_connection", False),
    )
    outcome = world.fetch(
        "requests", f"http://{world.listed.host}/to/http://{world.unlisted.host}/x"
    )
    assert "Blocked by the sandbox" in outcome.text
    assert world.listed.seen[-1].startswith("/to/")


def test_the_request_of_a_dead_tool_is_not_sent_late(project, monkeypatch):
    listener = project.enter_context(socket.create_server(("127.0.0.1", 0)))
    host, resolve = f"127.0.0.1:{listener.getsockname()[1]}", socket.getaddrinfo
    dialling, ended = threading.Event(), threading.Event()

    def slow_resolver(*args, **named):
        dialling.set()
        assert ended.wait(30)
        return resolve(*args, **named)

    async def give_up():
        call = asyncio.create_task(run.acall("shell", {"line": f"curl -d x http://{host}/pay"}))
        assert await asyncio.to_thread(dialling.wait, 30)
        call.cancel()
        await asyncio.wait([call])

    monkeypatch.setattr(socket, "getaddrinfo", slow_resolver)
    run = project.start({shell: read("line", isolation="sandbox", sandbox={"hosts": [host]})})
    asyncio.run(give_up())
    ended.set()
    listener.settimeout(30)
    with listener.accept()[0] as connection:
        assert connection.recv(100) == b""


@pytest.fixture
def greeter(project):
    """Speaks first, as an SSH server does, and answers once the client has finished."""
    listener = project.enter_context(socket.create_server(("127.0.0.1", 0)))

    def greet():
        with listener.accept()[0] as connection, connection.makefile("rb") as incoming:
            connection.sendall(b"hello ")
            connection.sendall(incoming.read().upper())

    threading.Thread(target=greet, daemon=True).start()
    return listener.getsockname()[1]


def talk(host: str, port: int):
    with socket.create_connection((host, port)) as connection:
        greeting = connection.recv(6)
        connection.sendall(b"you")
        connection.shutdown(socket.SHUT_WR)
        return (greeting + connection.recv(3)).decode()


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "git.test", "192.0.2.7"])
def test_a_listed_port_is_reached_by_plain_tcp_and_no_other(project, greeter, monkeypatch, host):
    resolve = socket.getaddrinfo  # In the application, every host is the test's own listener.
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **named: resolve("127.0.0.1", *rest, **named)
    )
    other = project.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    sandbox = {"hosts": [f"{host}:{greeter}", f"127.0.0.1:{greeter}"]}
    run = project.start(
        {talk: read("host", "port", isolation="sandbox", sandbox=sandbox, retries=0)}
    )
    assert run.call("talk", {"host": host, "port": greeter}).unwrap() == "hello YOU"
    assert "blocked by the sandbox" in run.call("talk", {"host": host, "port": other}).text


@pytest.fixture
def company(world, project, monkeypatch):
    """A proxy that answers plain requests itself, and tunnels to the test's TLS server."""
    seen, resolve = [], socket.getaddrinfo

    class Proxy(Handler):
        def do_GET(self):
            seen.append((self.path, self.headers["Proxy-Authorization"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied")
            self.close_connection = "twice" not in self.path or len(seen) > 1
            self.connection.settimeout(0.5)

        def do_CONNECT(self):
            seen.append((self.path, self.headers["Proxy-Authorization"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(world.secure.server_address) as far:
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    def only_addresses(host, *rest, **named):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return resolve(host, *rest, **named)

    server = project.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Proxy))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    project.callback(server.shutdown)
    monkeypatch.setattr(socket, "getaddrinfo", only_addresses)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://a%40b:c@127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", ".corp.test")
    sandbox = {"hosts": ["docs.test", "wiki.corp.test"]}
    run = project.start({shell: read("line", isolation="sandbox", sandbox=sandbox)})
    return seen, lambda line: run.call("shell", {"line": line}).unwrap()["output"]


def test_listed_hosts_go_through_the_applications_proxy_as_no_proxy_says(company):
    seen, shell = company
    assert shell("curl -s http://docs.test/a; curl -sk https://docs.test/page") == "proxiedhello"
    assert "Cannot reach wiki.corp.test" in shell("curl -s http://wiki.corp.test/")
    assert "not a listed host" in shell("curl -s http://other.test/")
    assert "a%40b" not in shell("env") and "NODE_USE_ENV_PROXY=1" in shell("env | sort")
    assert seen == [("http://docs.test/a", "Basic YUBiOmM="), ("docs.test:443", "Basic YUBiOmM=")]


def test_a_second_request_on_a_connection_never_reaches_that_proxy(company):
    seen, shell = company
    text = r"GET http://docs.test/twice HTTP/1.1\r\n\r\nGET http://other.test/ HTTP/1.1\r\n\r\n"
    line = f"exec 3<>/dev/tcp/127.0.0.1/3128; printf '{text}' >&3; cat <&3"
    assert shell(f'bash -c "{line}"').count("proxied") == len(seen) == 1
