import subprocess
import time
import unittest

from celery import Celery, chain, chord

from server import PATIENCE, URL

app = Celery("test_celery", broker=f"{URL}/0", backend=f"{URL}/1")


@app.task
def add(a, b):
    return a + b


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def now():
    return time.time()


@app.task(bind=True, max_retries=2)
def succeed_on_attempt(task, wanted):
    attempt = task.request.retries + 1
    if attempt < wanted:
        raise task.retry(exc=ValueError(f"attempt {attempt}"), countdown=0)
    return attempt


class CeleryWorker(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        options = ["--concurrency=2", "--hostname=one", "--without-mingle"]
        worker = subprocess.Popen(["celery", "--app=test_celery", "--quiet", "worker", *options])
        cls.addClassCleanup(worker.wait, PATIENCE)
        cls.addClassCleanup(worker.terminate)

    def test_chains_and_chords_pass_their_results_on(self):
        self.assertEqual(chain(add.s(1, 2), add.s(3), add.s(4))().get(PATIENCE), 10)
        self.assertEqual(chord(add.s(n, n) for n in range(50))(total.s()).get(PATIENCE), 2450)

    def test_a_countdown_is_kept(self):
        sent = time.time()
        self.assertGreaterEqual(now.apply_async(countdown=0.5).get(PATIENCE), sent + 0.5)

    def test_a_task_is_retried_until_its_last_attempt(self):
        self.assertEqual(succeed_on_attempt.delay(3).get(PATIENCE), 3)
        with self.assertRaisesRegex(ValueError, "attempt 3"):
            succeed_on_attempt.delay(9).get(PATIENCE)

    def test_the_worker_answers_remote_control(self):
        add.delay(0, 0).get(PATIENCE)
        answers = app.control.ping(timeout=PATIENCE, limit=1)
        self.assertEqual(answers, [{"celery@one": {"ok": "pong"}}])
