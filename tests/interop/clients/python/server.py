"""Where the server under test is, and a way to wait for it."""

import os
import time

PORT = int(os.environ["TIDELOCK_PORT"])
URL = f"redis://127.0.0.1:{PORT}"
PATIENCE = 60


def until(what, is_done):
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
