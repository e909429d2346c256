import assert from "node:assert/strict";
import { test } from "node:test";

import { createClient } from "redis";

import { address, until } from "./server.js";

test("node-redis answers from its cache until a key changes", async (t) => {
  const writer = await createClient({ socket: address }).connect();
  const cached = await createClient({ socket: address, RESP: 3, clientSideCache: {} }).connect();
  t.after(() => [writer, cached].forEach((client) => client.destroy()));
  const reads = async () => (await writer.info("commandstats")).match(/hget:calls=(\d+)/)[1];

  await cached.hGet("item", "price");
  for (const [command, price] of [
    [["HSET", "item", "price", "1"], "1"],
    [["EVAL", "redis.call('HINCRBY', 'item', 'price', 1)", "0"], "2"],
    [["RENAME", "item", "other"], null],
    [["COPY", "other", "item"], "2"],
    [["PEXPIRE", "item", "20"], null],
    [["HSET", "item", "price", "3"], "3"],
    [["FLUSHALL"], null],
  ]) {
    await writer.sendCommand(command);
    await until(`${command[0]} shows`, async () => (await cached.hGet("item", "price")) === price);
    // A read that finds its key expired is itself invalidated, so the next may not be cached yet.
    await until("the cache answers", async () => {
      const before = await reads();
      assert.equal(await cached.hGet("item", "price"), price);
      return (await reads()) === before;
    });
  }
});
