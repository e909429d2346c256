import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { test } from "node:test";

import { Redis } from "ioredis";

import { address, times, until } from "./server.js";

function connect(t, options) {
  const client = new Redis({ ...address, ...options });
  t.after(() => client.disconnect());
  return client;
}

test("WATCH loops on many connections lose no update", async (t) => {
  await times(8, async () => {
    const client = connect(t);
    for (let done = 0; done < 25;) {
      await client.watch("count");
      const next = Number(await client.get("count")) + 1;
      if (await client.multi().set("count", next).exec()) done++;
    }
  });
  assert.equal(await connect(t).get("count"), "200");
});

test("an error in a transaction is that command's result", async (t) => {
  const results = await connect(t).multi().set("word", "a").incr("word").get("word").exec();
  assert.match(results[1][0].message, /not an integer/);
  assert.deepEqual(results[2], [null, "a"]);
});

test("a defined command survives SCRIPT FLUSH and carries any bytes", async (t) => {
  const client = connect(t, { db: 3, keyPrefix: "app:", enableAutoPipelining: true });
  const lua = "return redis.call('SET', KEYS[1], ARGV[1], 'GET')";
  client.defineCommand("swap", { numberOfKeys: 1, lua });
  const bytes = Buffer.from([0, 255, 13, 10]);
  assert.equal(await client.swap("slot", bytes), null);
  await client.script("FLUSH");
  assert.deepEqual(await client.swapBuffer("slot", "next"), bytes);
});

test("scanStream visits every key", async (t) => {
  const client = connect(t);
  await times(1000, (n) => client.set(`scan:${n}`, n));
  const batches = await client.scanStream({ match: "scan:*" }).toArray();
  assert.equal(new Set(batches.flat()).size, 1000);
});

test("a killed subscriber reconnects and subscribes again", async (t) => {
  const [subscriber, publisher] = [connect(t), connect(t)];
  await subscriber.psubscribe("news.*");
  assert.equal(await publisher.client("KILL", "TYPE", "pubsub"), 1);
  const message = once(subscriber, "pmessage");
  await until("it is back", async () => (await publisher.publish("news.a", "hi")) === 1);
  assert.deepEqual(await message, ["news.*", "news.a", "hi"]);
});

test("monitor mode sees what a script calls", async (t) => {
  const client = connect(t);
  const monitor = await client.monitor();
  t.after(() => monitor.disconnect());
  const calls = [];
  monitor.on("monitor", (_, args, source) => source === "lua" && calls.push(args));
  await client.eval("return redis.call('echo', 'a b')", 0);
  await until("the call is shown", () => calls.length > 0);
  assert.deepEqual(calls, [["echo", "a b"]]);
});
