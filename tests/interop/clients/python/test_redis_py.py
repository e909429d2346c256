import asyncio
import unittest
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio

from server import PATIENCE, URL, until


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        for future in [pool.submit(work) for _ in range(count)]:
            future.result()


class Resp2(unittest.TestCase):
    protocol = 2

    def setUp(self):
        self.redis = redis.Redis.from_url(
            URL, protocol=self.protocol, decode_responses=True, client_name="tester"
        )
        self.addCleanup(self.redis.close)
        self.redis.flushall()

    def test_a_lock_admits_one_holder_at_a_time(self):
        def add_ten():
            for _ in range(10):
                with self.redis.lock("lock", timeout=PATIENCE, sleep=0.001):
                    self.redis.set("count", int(self.redis.get("count") or 0) + 1)

        in_threads(6, add_ten)
        self.assertEqual(self.redis.get("count"), "60")

    def test_a_lock_is_extended_by_its_owner_and_lost_when_it_expires(self):
        lock = self.redis.lock("lock", timeout=100)
        self.assertTrue(lock.acquire())
        lock.extend(100)
        self.assertGreater(self.redis.ttl("lock"), 100)
        lock.extend(0.01, replace_ttl=True)
        self.assertTrue(self.redis.lock("lock").acquire(blocking_timeout=PATIENCE))
        self.assertRaises(redis.exceptions.LockNotOwnedError, lock.release)

    def test_transaction_retries_until_the_money_has_moved(self):
        self.redis.mset({"from": 100, "to": 0})

        def move_one(pipe):
            source, target = map(int, pipe.mget("from", "to"))
            pipe.multi()
            if source > 0:
                pipe.mset({"from": source - 1, "to": target + 1})

        in_threads(6, lambda: [self.redis.transaction(move_one, "from", "to") for _ in range(20)])
        self.assertEqual(self.redis.mget("from", "to"), ["0", "100"])

    def test_a_registered_script_is_reloaded_and_runs_in_a_pipeline(self):
        add = self.redis.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
        self.assertEqual(add(["n"], [2]), 2)
        self.redis.script_flush()
        pipe = self.redis.pipeline()
        add(["n"], [3], client=pipe)
        self.assertEqual(pipe.get("n").execute(), [5, "5"])

    def test_the_operator_commands_parse(self):
        self.redis.set("key", "value", ex=100)
        self.assertEqual(self.redis.info()["db0"]["expires"], 1)
        self.assertGreater(self.redis.info("commandstats")["cmdstat_set"]["calls"], 0)
        self.assertEqual(self.redis.client_info()["name"], "tester")
        self.assertIn("tester", [client["name"] for client in self.redis.client_list()])
        self.assertEqual(self.redis.command()["mset"]["step_count"], 2)
        self.assertEqual(self.redis.command_getkeys("MSET", "a", 1, "b", 2), ["a", "b"])
        self.assertGreater(self.redis.memory_usage("key"), len("keyvalue"))
        self.assertEqual(self.redis.acl_whoami(), "default")
        self.redis.config_set("slowlog-log-slower-than", 0)
        self.redis.get("key")
        self.assertIn(self.redis.slowlog_get(1)[0]["command"], ["GET key", b"GET key"])

    def test_a_monitor_sees_commands(self):
        with self.redis.monitor() as monitor:
            self.redis.echo("marker")
            seen = next(line for line in monitor.listen() if line["command"] == "ECHO marker")
        self.assertEqual((seen["db"], seen["client_address"]), (0, "127.0.0.1"))

    def test_a_subscriber_thread_gets_messages_in_order(self):
        heard = []
        with self.redis.pubsub() as pubsub:
            pubsub.psubscribe(**{"news.*": lambda message: heard.append(message["data"])})
            thread = pubsub.run_in_thread(sleep_time=0.01, daemon=True)
            until("it listens", lambda: self.redis.pubsub_numpat() == 1)
            for word in "abc":
                self.redis.publish("news.today", word)
            until("all have come", lambda: len(heard) == 3)
            thread.stop()
            thread.join()
        self.assertEqual(heard, list("abc"))


class Resp3(Resp2):
    protocol = 3


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.redis = redis.asyncio.Redis.from_url(URL, socket_timeout=PATIENCE)
        self.addAsyncCleanup(self.redis.aclose)
        await self.redis.flushall()

    async def test_locks_and_transactions_lose_no_update(self):
        async def add_under_lock():
            async with self.redis.lock("lock", sleep=0.001):
                await self.redis.set("locked", int(await self.redis.get("locked") or 0) + 1)

        async def add_watched(pipe):
            count = int(await pipe.get("watched") or 0)
            pipe.multi()
            pipe.set("watched", count + 1)

        await asyncio.gather(*[add_under_lock() for _ in range(20)])
        await asyncio.gather(*[self.redis.transaction(add_watched, "watched") for _ in range(20)])
        self.assertEqual(await self.redis.mget("locked", "watched"), [b"20", b"20"])

    async def test_a_cancelled_pop_takes_nothing(self):
        async def until_blocked(count):
            async with asyncio.timeout(PATIENCE):
                while (await self.redis.info("clients"))["blocked_clients"] != count:
                    await asyncio.sleep(0.01)

        cancelled = asyncio.create_task(self.redis.blpop("jobs"))
        await until_blocked(1)
        patient = asyncio.create_task(self.redis.blpop("jobs"))
        await until_blocked(2)
        cancelled.cancel()
        await until_blocked(1)
        await self.redis.rpush("jobs", "job")
        self.assertEqual(list(await patient), [b"jobs", b"job"])
