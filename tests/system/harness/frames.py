"""Enough of the wire protocol to greet a listener and then say something wrong."""

import hmac
import os
import socket
import struct

MAGIC, PROTOCOL = 0x57445247, 4
CONTROL, LANE, STREAM = range(3)
HELLO, CHALLENGE, PROOF, WELCOME, END, USE_TLS = range(1, 7)
JOIN, ADMIT, HEARTBEAT, REPORT, BYE, STATUS = range(16, 22)
VIEW, LEAVE = 32, 33
SAVE, SAVED = 46, 48
OPEN, OPENED, PING, PONG = range(96, 100)
PUSH, STORE, GRANT, DATA, DONE, PULL = range(103, 109)
PROVER = b"\1"  # the caller
HEADER = struct.Struct("<HHII")


def dial(address, timeout):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host.strip("[]"), int(port)), timeout)


def frame(kind, body=b"", payload=0, carriage=0, length=None):
    return HEADER.pack(kind, carriage, len(body) if length is None else length, payload) + body


def text(value):
    return struct.pack("<I", len(value) + 1) + value + b"\0"


def hello(
    purpose=CONTROL, engine=0, magic=MAGIC, protocol=PROTOCOL, lane=b"", rdma=False, site=(0, 0)
):
    fields = struct.pack("<IIII???II", magic, protocol, purpose, engine, rdma, False, False, *site)
    return frame(HELLO, fields + os.urandom(16) + lane)


def welcome(proof):
    """One that offers neither rdma nor shm."""
    return frame(WELCOME, proof + b"\0" + text(b"") + bytes(16) + text(b"") + bytes(27))


def join(rank):
    fields = struct.pack("<4Q5I", 0, 1234, 0, 10**12, 0, rank, 0, os.getpid(), 0)
    return frame(JOIN, fields + text(b"by-hand") + text(b"") + text(b""))


def read_exactly(connection, size):
    data = b""
    while len(data) < size:
        piece = connection.recv(size - len(data))
        assert piece, "the listener hung up"
        data += piece
    return data


def receive(connection):
    """The type and body of the next frame."""
    kind, _, length, payload = HEADER.unpack(read_exactly(connection, HEADER.size))
    return kind, read_exactly(connection, length + payload)[:length]


def receive_until(connection, wanted):
    """The body of the next frame of this type."""
    while (answer := receive(connection))[0] != wanted:
        pass
    return answer[1]


def prove(connection, token, greeting):
    """Sends a HELLO and answers the challenge. Returns the PROOF frame."""
    connection.sendall(greeting)
    kind, challenge = receive(connection)
    assert kind == CHALLENGE
    proof = frame(PROOF, hmac.digest(token.encode(), PROVER + greeting + challenge, "sha256"))
    connection.sendall(proof)
    return proof


def greet(address, token, purpose, timeout):
    """A connection whose handshake has succeeded."""
    connection = dial(address, timeout)
    prove(connection, token, hello(purpose))
    assert receive(connection)[0] == WELCOME
    return connection


def is_dropped(connection):
    """Whether the listener closes it within its timeout, whatever it says first."""
    try:
        while connection.recv(65536):
            pass
    except ConnectionResetError:
        pass
    except TimeoutError:
        return False
    return True
