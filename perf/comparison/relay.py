"""A link on loopback that can be cut."""

import contextlib
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Sequence

PIPE_BYTES = 1 << 20
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Relay:
    """Passes connections on to a port. Cuts them all each time the bytes sent there pass a mark."""

    def __init__(self, port: int, marks: Sequence[int]) -> None:
        self.uploaded = self.cuts = 0
        self._target, self._marks = ("127.0.0.1", port), marks
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection(self._target) as far:
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._sockets |= {near, far}
            back = threading.Thread(target=self._pump, args=[far, near, False], daemon=True)
            back.start()
            self._pump(near, far, True)
            back.join()
            with self._lock:
                self._sockets -= {near, far}

    def _pump(self, source: socket.socket, sink: socket.socket, upward: bool) -> None:
        out, into = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        with contextlib.suppress(OSError):
            while left := os.splice(source.fileno(), into, PIPE_BYTES):
                if upward:
                    self._count(left)
                while left:
                    left -= os.splice(out, sink.fileno(), left)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        os.close(out)
        os.close(into)

    def _count(self, size: int) -> None:
        with self._lock:
            self.uploaded += size
            if self.cuts < len(self._marks) and self.uploaded >= self._marks[self.cuts]:
                self.cuts += 1
                for end in self._sockets:
                    with contextlib.suppress(OSError):
                        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
                        end.shutdown(socket.SHUT_RDWR)
