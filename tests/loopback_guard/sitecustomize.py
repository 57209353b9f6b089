"""Loaded by every Python process of a watched run: records, and stops, any attempt to leave loopback."""

import os
import socket
import sys
from pathlib import Path

LOCAL = {None, "", "localhost", "127.0.0.1", "::1", "::ffff:127.0.0.1", socket.gethostname()}


def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        Path(os.environ["LOOPBACK_GUARD"], f"{os.getpid()}.attempt").write_text(f"{event} {host} by {sys.argv}")
        raise OSError(f"{host} is not loopback")


sys.addaudithook(guard)
Path(os.environ["LOOPBACK_GUARD"], f"{os.getpid()}.watched").touch()
