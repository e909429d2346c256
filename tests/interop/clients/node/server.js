import assert from "node:assert/strict";
import process from "node:process";
import { setTimeout as pause } from "node:timers/promises";

assert(process.env.TIDELOCK_PORT, "TIDELOCK_PORT is set; use tests/interop/run.sh");

export const address = { host: "127.0.0.1", port: Number(process.env.TIDELOCK_PORT) };

export async function until(what, isDone) {
  const deadline = Date.now() + 60_000;
  while (!(await isDone())) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
    await pause(10);
  }
}

export const times = (count, make) => Promise.all(Array.from({ length: count }, (_, n) => make(n)));
