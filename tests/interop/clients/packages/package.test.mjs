// The installed npm package, as a user's tests see it.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readdirSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { Redis } from "ioredis";
import { annotations, start } from "tidelock";

/**
 * @param {import("node:test").TestContext} t
 * @param {import("tidelock").Options} [options]
 */
async function connect(t, options) {
  const server = await start(options);
  const client = new Redis(server.url);
  t.after(() => (client.disconnect(), server.stop()));
  return { server, client };
}

test("each server is empty, takes flags and is on real time", async (t) => {
  const both = [connect(t, { flags: ["--databases", "2"] }), connect(t)];
  const [first, second] = await Promise.all(both);
  assert.deepEqual([await first.client.incr("runs"), await second.client.incr("runs")], [1, 1]);
  assert.deepEqual(await first.client.config("GET", "databases"), ["databases", "2"]);
  assert.equal(await second.client.blpop("nothing", 0.001), null);
  await assert.rejects(second.server.clock.advance(1), /test-clock/);
});

test("the clock drives time and timeouts", async (t) => {
  const { server, client } = await connect(t, { testClock: true });
  await server.clock.set(new Date("2001-09-09T01:46:40Z"));
  await assert.rejects(server.waitUntilBlocked(1, 0), /fewer than 1/);
  const popped = client.blpop("jobs", 3600);
  await server.waitUntilBlocked(1, 60_000);
  await server.clock.advance(3_600_005);
  assert.equal(await popped, null);
  assert.deepEqual(await client.time(), ["1000003600", "5000"]);
});

test("a failed start says why", async () => {
  await assert.rejects(start({ flags: ["--scripts", "no-such-folder"] }), /no-such-folder/);
});

test("a stopped server has gone", async () => {
  const server = await start();
  await server[Symbol.asyncDispose]();
  await server.stop();
  assert(!existsSync(`/proc/${server.pid}`));
});

for (const [ending, code] of [
  ["is killed", "process.kill(process.pid, 'SIGKILL')"],
  ["forgets to stop it", "0"],
]) {
  test(`a test runner that ${ending} leaves nothing behind`, async () => {
    const folder = mkdtempSync("runner-");
    const program = `require("tidelock").start().then(() => (console.log("started"), ${code}))`;
    const env = { ...process.env, TMPDIR: "." };
    const runner = spawn(process.execPath, ["--eval", program], { cwd: folder, env });
    const printed = once(runner.stdout, "data");
    // The server logs to the runner's standard error, so that closes only once both have ended.
    await once(runner, "close");
    assert.equal(String(await printed), "started\n");
    assert.deepEqual(readdirSync(folder), []);
  });
}

test("the package has the command and the annotations", () => {
  assert.match(String(execFileSync("node_modules/.bin/tidelock", ["--version"])), /^tidelock /);
  assert(existsSync(join(annotations, "redis.lua")));
});
