import operator
import subprocess
import unittest
from datetime import timedelta

import redis
from rq import Queue, Retry, Worker, get_current_job
from rq.command import send_shutdown_command

from server import URL, until


def succeed_on_attempt(wanted):
    job = get_current_job()
    attempt = job.connection.incr(f"attempts:{job.id}")
    if attempt < wanted:
        raise RuntimeError(f"attempt {attempt}")
    return attempt


def double_the_dependency():
    return 2 * get_current_job().dependency.return_value()


class Rq(unittest.TestCase):
    def test_a_worker_runs_plain_dependent_scheduled_and_retried_jobs(self):
        connection = redis.Redis.from_url(URL)
        queue = Queue("work", connection=connection)
        first = queue.enqueue(operator.add, 20, 1)
        second = queue.enqueue(double_the_dependency, depends_on=first)
        later = queue.enqueue_in(timedelta(seconds=1), operator.mul, 3, 4)
        flaky = queue.enqueue(succeed_on_attempt, 3, retry=Retry(max=2))
        broken = queue.enqueue(succeed_on_attempt, 9, retry=Retry(max=1))
        self.assertTrue(second.is_deferred and later.is_scheduled)

        worker = subprocess.Popen(["rq", "worker", "--url", URL, "--with-scheduler", "work"])
        self.addCleanup(worker.wait)
        self.addCleanup(worker.kill)
        good = [first, second, later, flaky]
        until("all end", lambda: all(job.is_finished for job in good) and broken.is_failed)
        self.assertEqual([job.return_value() for job in good], [21, 42, 12, 3])
        self.assertIn("attempt 2", broken.latest_result().exc_string)
        self.assertEqual(queue.failed_job_registry.get_job_ids(), [broken.id])

        [registered] = Worker.all(connection=connection)
        send_shutdown_command(connection, registered.name)
        # The process may linger for a minute: RQ races with its own subscriber thread at exit.
        until("the worker signs off", lambda: Worker.count(connection=connection) == 0)
