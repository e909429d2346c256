"""redis-py's client-side cache, which rests on client tracking."""

import unittest

import redis
from redis.cache import CacheConfig

from server import URL, until


class ClientCache(unittest.TestCase):
    def setUp(self):
        options = {"protocol": 3, "decode_responses": True}
        self.writer = redis.Redis.from_url(URL, **options)
        self.cached = redis.Redis.from_url(URL, cache_config=CacheConfig(), **options)
        self.addCleanup(self.writer.close)
        self.addCleanup(self.cached.close)
        self.writer.flushall()

    def test_repeated_reads_stay_in_the_client(self):
        self.writer.set("price", 1)
        before = self.writer.info("stats")["keyspace_hits"]
        self.assertEqual([self.cached.get("price") for _ in range(20)], ["1"] * 20)
        self.assertEqual(self.writer.info("stats")["keyspace_hits"], before + 1)

    def test_every_kind_of_change_reaches_the_cache(self):
        writer = self.writer
        changes = [
            (lambda: writer.set("price", 1), "1"),
            (lambda: writer.eval("redis.call('INCR', 'price')", 0), "2"),
            (lambda: writer.pipeline().incr("price").incr("price").execute(), "4"),
            (lambda: writer.swapdb(0, 1), None),
            (lambda: writer.swapdb(0, 1), "4"),
            (lambda: writer.pexpire("price", 20), None),
            (lambda: writer.set("price", 5), "5"),
            (writer.flushall, None),
        ]
        for change, value in changes:
            self.assertNotEqual(self.cached.get("price"), value)
            change()
            until(f"the cache gives {value}", lambda value=value: self.cached.get("price") == value)
