"""A proxy on loopback that makes each connection as slow as a hospital's line."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def throttled(port, *, bits_per_second):
    """Yields a port that leads to `port`."""

    def carry(source, sink):
        with suppress(OSError):
            while chunk := source.recv(32_768):
                time.sleep(8 * len(chunk) / bits_per_second)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=carry, args=(self.request, server), daemon=True).start()
                carry(server, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()
