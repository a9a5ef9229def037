"""A relay on loopback that stands for the network between a client and its database."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Use its `url` in place of the database's.

    A round trip is the first answer after a client has sent something. Each takes `delay` longer.
    """

    daemon_threads = True

    def __init__(self, url, delay):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target = "127.0.0.1", urlsplit(url).port
        self.url = url.replace(f":{self.target[1]}/", f":{self.server_address[1]}/")
        self.delay = delay
        self.round_trips = 0
        # In the round trip of this number, the client is cut off in place of getting its answer.
        self.loses = None
        self.lock = threading.Lock()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, asked = self.server, self.request, False
        with suppress(ConnectionError), socket.create_connection(relay.target) as server:
            for each in client, server:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is client:
                    asked = True
                elif asked:
                    with relay.lock:
                        relay.round_trips += 1
                        if relay.round_trips == relay.loses:
                            return
                    asked = False
                    time.sleep(relay.delay)
                (server if source is client else client).sendall(data)


@contextmanager
def relay_to(url, delay=0.0):
    with Relay(url, delay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
