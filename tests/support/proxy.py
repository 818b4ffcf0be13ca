"""A TCP proxy on loopback that counts the bytes of each connection, both ways."""

import socket
import threading
from contextlib import suppress


class CountingProxy:
    def __init__(self, upstream_port):
        self._upstream_port = upstream_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = []
        self._pumps = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for pump in self._pumps:
            pump.join(10)

    @property
    def device_bytes(self):
        """On the connections whose CONNECT does not name the central."""
        return sum(
            len(chunk)
            for chunks in self.connections
            if chunks and b"central" not in chunks[0]
            for chunk in chunks
        )

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                broker = socket.create_connection(("127.0.0.1", self._upstream_port))
                self.connections.append(chunks := [])
                for ends in ((client, broker), (broker, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._pumps.append(threading.Thread(target=_pump, args=(*ends, chunks)))
                    self._pumps[-1].start()


def _pump(source, sink, chunks):
    with suppress(OSError):
        while chunk := source.recv(65536):
            chunks.append(chunk)
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
