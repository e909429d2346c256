"""Calls a server over TLS, with the certificates in the working folder, and prints what it got."""

import asyncio
import sys

import redis
import redis.asyncio

PORT = int(sys.argv[1])
FILES = {"ssl_ca_certs": "ca.crt", "ssl_certfile": "client.crt", "ssl_keyfile": "client.key"}


async def count():
    async with redis.asyncio.from_url(f"rediss://localhost:{PORT}", **FILES) as client:
        return await client.incr("python")


def main():
    if sys.argv[2:] == ["sentinel"]:
        options = {"ssl": True, **FILES}
        sentinel = redis.Sentinel([("127.0.0.1", PORT)], sentinel_kwargs=options, **options)
        print(sentinel.master_for("safe").incr("python"))
        return
    value = bytes(range(256)) * 4000
    client = redis.Redis("127.0.0.1", PORT, ssl=True, **FILES)
    replies = client.pipeline().set("large", value).get("large").incr("python").execute()
    print(replies[1] == value, replies[2], asyncio.run(count()))


main()
