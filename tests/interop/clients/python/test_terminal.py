"""redis-cli as a person uses it, on a terminal."""

import os
import unittest

import pexpect

from server import PATIENCE, PORT


class Terminal(unittest.TestCase):
    def setUp(self):
        self.cli = pexpect.spawn(
            f"{os.environ['TIDELOCK_PEERS']}/redis/bin/redis-cli",
            ["-p", str(PORT)],
            env={"TERM": "xterm", "REDISCLI_HISTFILE": "/dev/null"},
            dimensions=(50, 250),
            timeout=PATIENCE,
        )
        self.addCleanup(self.cli.close)
        self.cli.expect_exact(f"{PORT}> ")

    def enter(self, line, answer):
        """Types a line, and waits for its answer and the next prompt."""
        self.cli.send(f"{line}\r")
        self.cli.expect_exact(answer)
        self.cli.expect_exact("> ")

    def test_a_transaction_and_a_script_are_typed_in(self):
        self.enter("MULTI", "OK")
        self.enter("SET points 41", "QUEUED")
        self.enter("INCR points", "QUEUED")
        self.enter("EXEC", "2) (integer) 42")
        self.enter("""EVAL "return redis.call('GET', KEYS[1])" 1 points""", '"42"')

    def test_hints_come_from_the_server(self):
        for typed, hint in [
            ("multi ", "[ROLLBACK]"),
            ("config set ", "parameter value [parameter value ...]"),
            ("memory usage k ", "[SAMPLES count]"),
        ]:
            self.cli.send(typed)
            self.cli.expect_exact(hint)
            self.cli.sendcontrol("u")

    def test_help_comes_from_the_server(self):
        self.enter("help conflicts", "Lists the watched keys")
