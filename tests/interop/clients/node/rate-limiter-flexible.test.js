import assert from "node:assert/strict";
import { test } from "node:test";

import { Redis } from "ioredis";
import { RateLimiterRedis, RateLimiterRes } from "rate-limiter-flexible";
import { createClient } from "redis";

import { address, times, until } from "./server.js";

const stores = {
  async ioredis(t) {
    const storeClient = new Redis(address);
    t.after(() => storeClient.disconnect());
    return { storeClient };
  },
  async "node-redis"(t) {
    const storeClient = await createClient({ socket: address }).connect();
    t.after(() => storeClient.destroy());
    return { storeClient, useRedisPackage: true };
  },
};

const isAllowed = (limiter) =>
  limiter.consume("user").then(
    () => true,
    (refusal) => (assert(refusal instanceof RateLimiterRes, refusal), false),
  );

for (const [keyPrefix, connect] of Object.entries(stores)) {
  test(`limiters on several ${keyPrefix} connections share one allowance`, async (t) => {
    const limits = { keyPrefix, points: 25, duration: 600 };
    const limiters = await times(
      4,
      async () => new RateLimiterRedis({ ...(await connect(t)), ...limits }),
    );
    const answers = await times(100, (n) => isAllowed(limiters[n % 4]));
    assert.equal(answers.filter(Boolean).length, 25);
    const { consumedPoints, msBeforeNext } = await limiters[0].get("user");
    assert(consumedPoints === 100 && msBeforeNext > 0 && msBeforeNext <= 600_000);

    await limiters[0].block("user", 1);
    await until("the block ends", async () => (await limiters[1].get("user")) === null);
    assert.equal(await isAllowed(limiters[1]), true);
  });
}
