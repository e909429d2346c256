"""The installed wheel, as a user's tests see it."""

import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pytest
import redis
import tidelock
from tidelock import Clock, Server, ServerError

pytestmark = pytest.mark.tidelock("--databases", "3", "--maxclients", "50")


def connect(server: Server) -> redis.Redis:
    return redis.Redis(server.host, server.port, decode_responses=True, socket_timeout=60)


@pytest.mark.parametrize("_run", range(2))
def test_each_test_has_an_empty_server_on_real_time(tidelock_server: Server, _run: int) -> None:
    client = connect(tidelock_server)
    assert client.incr("runs") == 1
    assert client.blpop(["nothing"], 0.001) is None
    with pytest.raises(ServerError, match="test-clock"):
        tidelock_server.clock.advance(seconds=1)


@pytest.mark.tidelock("--databases", "2")
def test_the_nearest_mark_wins(tidelock_server: Server) -> None:
    settings = connect(tidelock_server).config_get("databases", "maxclients")
    assert settings == {"databases": "2", "maxclients": "50"}


def test_the_clock_drives_time_and_timeouts(tidelock_server: Server, tidelock_clock: Clock) -> None:
    client = connect(tidelock_server)
    tidelock_clock.set(datetime(2001, 9, 9, 1, 46, 40, tzinfo=timezone.utc))
    with pytest.raises(TimeoutError):
        tidelock_server.wait_until_blocked(timeout=0)
    with ThreadPoolExecutor() as threads:
        popped = threads.submit(client.blpop, ["jobs"], 3600)
        tidelock_server.wait_until_blocked(timeout=60)
        tidelock_clock.advance(seconds=3600, milliseconds=5)
        assert popped.result() is None
    assert client.time() == (1_000_003_600, 5000)


def test_a_failed_start_says_why() -> None:
    with pytest.raises(ServerError, match="no-such-folder"):
        Server("--scripts", Path("no-such-folder"))


def test_a_stopped_server_has_gone() -> None:
    with Server() as server:
        pass
    server.stop()
    assert not Path(f"/proc/{server.pid}").exists()


def test_a_killed_test_runner_leaves_nothing_behind(tmp_path: Path) -> None:
    (tmp_path / "test_hang.py").write_text(
        "import signal\n"
        "def test(tidelock_server):\n"
        "    print(tidelock_server.pid, flush=True)\n"
        "    signal.pause()\n"
    )
    command = [sys.executable, "-Bm", "pytest", "-qs", "-pno:cacheprovider"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as runner:
        assert runner.stdout
        server = os.pidfd_open(int(runner.stdout.readline()))
        runner.send_signal(signal.SIGKILL)
    assert select.select([server], [], [], 60)[0], "the server has outlived its test runner"
    assert os.listdir(tmp_path) == ["test_hang.py"]


def test_the_package_has_the_command_and_the_annotations() -> None:
    said = subprocess.check_output([Path(sys.executable).with_name("tidelock"), "--version"])
    assert said.startswith(b"tidelock ")
    assert tidelock.BINARY.is_relative_to(sys.prefix)
    assert (tidelock.ANNOTATIONS / "redis.lua").is_file()
