"""Starts the binary as `tidelock --test-server`, and talks to it."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

BINARY = Path(__file__).parent / "bin" / "tidelock"
ANNOTATIONS = Path(__file__).parent / "annotations"
"""A folder for `workspace.library` of the Lua language server."""

_STANDARD_ERROR = 2
_REPLY_TIMEOUT = 60


class ServerError(Exception):
    """The server did not start, or refused a command."""


class Server:
    """An empty server on a free loopback port, which writes nothing to disk.

    `flags` are those of the `tidelock` command. The server ends at `stop()`, at the end of a `with`
    block, or with this process, even if that is killed. Its warnings go to standard error.
    """

    def __init__(self, *flags: str | os.PathLike[str], test_clock: bool = False) -> None:
        clock = ["--test-clock", "yes"] if test_clock else []
        self._process = subprocess.Popen(
            [BINARY, *flags, *clock, "--test-server"],
            stdin=subprocess.PIPE,
            stdout=_STANDARD_ERROR,
            stderr=subprocess.PIPE,
            # Ctrl-C in a debugger must not reach it.
            start_new_session=True,
        )
        try:
            self.host, self.port = self._read_address()
        except BaseException:
            self.stop()
            raise
        self.pid = self._process.pid
        self.clock = Clock(self)

    def _read_address(self) -> tuple[str, int]:
        assert self._process.stderr
        with self._process.stderr as pipe:
            said = pipe.read().decode(errors="replace")
        if ready := re.search(r"^READY (\S+) (\d+)$", said, re.MULTILINE):
            return ready[1], int(ready[2])
        raise ServerError(said.strip() or f"tidelock ended with status {self._process.wait()}")

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"redis://{host}:{self.port}"

    def wait_until_blocked(self, clients: int = 1, timeout: float = 10) -> None:
        """Returns once that many clients wait in a command such as BLPOP."""
        deadline = time.monotonic() + timeout
        while True:
            blocked = re.search(r"^blocked_clients:(\d+)", self._ask("INFO clients"), re.MULTILINE)
            if blocked and int(blocked[1]) >= clients:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"fewer than {clients} clients were blocked after {timeout} s")
            time.sleep(0.001)

    def _ask(self, command: str) -> str:
        with socket.create_connection((self.host, self.port), _REPLY_TIMEOUT) as connection:
            connection.sendall(f"{command}\r\nQUIT\r\n".encode())
            with connection.makefile("rb") as replies:
                said = replies.read().decode(errors="replace")
        if not said.startswith(("+", "$")):
            raise ServerError(said[1:].partition("\r")[0] or "the server closed the connection")
        return said

    def stop(self) -> None:
        """Kills the server, and waits until it has gone."""
        with self._process:
            self._process.kill()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Clock:
    """The time of a server that was started with `test_clock=True`.

    When a method returns, the keys that were due have expired and the timeouts have been sent.
    """

    def __init__(self, server: Server) -> None:
        self._server = server

    def advance(self, *, seconds: float = 0, milliseconds: int = 0) -> None:
        self._server._ask(f"CLOCK ADVANCE {round(seconds * 1000 + milliseconds)}")

    def set(self, moment: datetime) -> None:
        """Moves to `moment`, which may be in the past."""
        self._server._ask(f"CLOCK SET {round(moment.timestamp() * 1000)}")
