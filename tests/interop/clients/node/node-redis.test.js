import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { WatchError, createClient, defineScript } from "redis";

import { address, times, until } from "./server.js";

const take = defineScript({
  NUMBER_OF_KEYS: 1,
  SCRIPT: "return tonumber(redis.call('GET', KEYS[1])) > 0 and redis.call('DECR', KEYS[1]) or -1",
  parseCommand: (parser, key) => parser.pushKey(key),
  transformReply: (left) => left >= 0,
});

for (const RESP of [2, 3]) {
  async function connect(t, options) {
    const client = createClient({ socket: address, RESP, database: RESP, ...options });
    t.after(() => client.destroy());
    return client.connect();
  }

  describe(`RESP${RESP}`, () => {
    test("a transaction gives typed results, or fails after a watched key changes", async (t) => {
      const [client, other] = [await connect(t), await connect(t)];
      const unit = client.multi().hSet("user", { name: "a" }).hGetAll("user");
      unit.zAdd("scores", { score: 1.5, value: "a" }).zRangeWithScores("scores", 0, -1);
      const [, user, , scores] = await unit.exec();
      assert.deepEqual([{ ...user }, scores], [{ name: "a" }, [{ value: "a", score: 1.5 }]]);
      await client.watch("user");
      await other.del("user");
      await assert.rejects(client.multi().set("user", "b").exec(), WatchError);
    });

    test("a script never oversells", async (t) => {
      const clients = await times(4, () => connect(t, { scripts: { take } }));
      await clients[0].set("stock", "30");
      const sales = await times(100, (n) => clients[n % 4].take("stock"));
      assert.equal(sales.filter(Boolean).length, 30);
    });

    test("a function is loaded, listed and called", async (t) => {
      const client = await connect(t);
      const library =
        "#!lua name=lib\nredis.register_function('first', function(k, a) return a[1] end)";
      await client.functionLoad(library, { REPLACE: true });
      assert.equal((await client.functionList())[0].functions[0].name, "first");
      assert.equal(await client.fCall("first", { arguments: ["x"] }), "x");
    });

    test("a blocked consumer and a subscriber hear of one transaction", async (t) => {
      const [client, consumer, subscriber] = await times(3, () => connect(t));
      const heard = [];
      await subscriber.subscribe("orders", (message) => heard.push(message));
      await client.xGroupCreate("orders", "group", "$", { MKSTREAM: true });
      const reading = consumer.xReadGroup("group", "me", { key: "orders", id: ">" }, { BLOCK: 0 });
      await client.multi().xAdd("orders", "1-1", { item: "tea" }).publish("orders", "new").exec();
      assert.equal((await reading)[0].messages[0].message.item, "tea");
      assert.equal(await client.xAck("orders", "group", "1-1"), 1);
      await until("the message comes", () => heard.includes("new"));
    });

    test("the server's descriptions of itself parse", async (t) => {
      const client = await connect(t, { name: "reporter" });
      const { name, db } = await client.clientInfo();
      assert.deepEqual([name, db], ["reporter", RESP]);
      const mset = (await client.command()).find((command) => command.name === "mset");
      assert.deepEqual([mset.firstKeyIndex, mset.lastKeyIndex, mset.step], [1, -1, 2]);
      assert.equal((await client.configGet("maxmemory*"))["maxmemory-policy"], "noeviction");
    });
  });
}
