import assert from "node:assert/strict";
import { test } from "node:test";

import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

import { address as connection, times, until } from "./server.js";

/** A queue of the test's own, and a way to open other parts that close with the test. */
function open(t, name) {
  const parts = [];
  t.after(() => Promise.all(parts.map((part) => part.close())));
  const keep = (part) => (parts.push(part), part);
  const work = (job, options) => keep(new Worker(name, job, { connection, ...options }));
  return { queue: keep(new Queue(name, { connection })), keep, work };
}

const finished = (queue, count) =>
  until(`${count} jobs are done`, async () => (await queue.getCompletedCount()) === count);

test("several workers do each job exactly once", async (t) => {
  const { queue, work } = open(t, "once");
  const seen = [];
  await times(3, () => work(async (job) => seen.push(job.data.n), { concurrency: 8 }));
  const numbers = await times(300, (n) => n);
  await queue.addBulk(numbers.map((n) => ({ name: "count", data: { n } })));
  await finished(queue, 300);
  assert.deepEqual(
    seen.sort((a, b) => a - b),
    numbers,
  );
});

test("a delayed job waits for its time, or until it is promoted", async (t) => {
  const { queue, work } = open(t, "delays");
  const distant = await queue.add("distant", {}, { delay: 3_600_000 });
  const soon = await queue.add("soon", {}, { delay: 300 });
  work(async () => Date.now());
  await finished(queue, 1);
  assert((await queue.getJob(soon.id)).returnvalue >= soon.timestamp + 300);
  assert.equal(await distant.getState(), "delayed");
  await distant.promote();
  await finished(queue, 2);
});

test("a failing job is retried, and fails for good after its last attempt", async (t) => {
  const { queue, work } = open(t, "retries");
  const retry = { attempts: 3, backoff: { type: "exponential", delay: 20 } };
  const flaky = await queue.add("flaky", { failures: 2 }, retry);
  await queue.add("broken", { failures: 9 }, retry);
  work(async (job) => {
    if (job.attemptsMade < job.data.failures) throw new Error(`attempt ${job.attemptsMade + 1}`);
  });
  await finished(queue, 1);
  await until("the broken job fails", async () => (await queue.getFailedCount()) === 1);
  assert.equal((await queue.getJob(flaky.id)).attemptsMade, 3);
  assert.equal((await queue.getFailed())[0].failedReason, "attempt 3");
});

test("jobs run in order of priority, and in order of arrival within one", async (t) => {
  const { queue, work } = open(t, "priorities");
  for (const [name, priority] of Object.entries({ d: 2_000_000, b: 5, a: 1, c: 5 })) {
    await queue.add(name, {}, { priority });
  }
  const order = [];
  work(async (job) => order.push(job.name));
  await finished(queue, 4);
  assert.equal(order.join(""), "abcd");
});

test("a flow's parent runs last and sees its children's results", async (t) => {
  const { queue, keep, work } = open(t, "flows");
  const node = (n, ...children) => ({ name: "sum", queueName: "flows", data: { n }, children });
  const flows = keep(new FlowProducer({ connection }));
  const tree = await flows.add(node(1, node(10, node(100), node(1000)), node(10_000)));
  assert.equal(await tree.job.getState(), "waiting-children");
  work(async (job) =>
    Object.values(await job.getChildrenValues()).reduce((a, b) => a + b, job.data.n),
  );
  await finished(queue, 5);
  assert.equal((await queue.getJob(tree.job.id)).returnvalue, 11_111);
});

test("events tell a job's life in order", async (t) => {
  const { queue, keep, work } = open(t, "events");
  const events = keep(new QueueEvents("events", { connection, lastEventId: "0" }));
  const life = ["added", "waiting", "active", "progress", "completed"];
  const seen = [];
  life.forEach((event) => events.on(event, () => seen.push(event)));
  const job = await queue.add("greet", { name: "wörld" });
  work(async (job) => {
    await job.updateProgress(50);
    await job.log("half way");
    return `hello ${job.data.name}`;
  });
  assert.equal(await job.waitUntilFinished(events), "hello wörld");
  await until("the last event", () => seen.includes("completed"));
  assert.deepEqual(seen, life);
  assert.deepEqual((await queue.getJobLogs(job.id)).logs, ["half way"]);
});

test("a job whose worker died goes to another", async (t) => {
  const { queue, work } = open(t, "stalls");
  const job = await queue.add("orphan", {});
  const dead = work(null, { lockDuration: 100, skipStalledCheck: true });
  assert.equal((await dead.getNextJob("token")).id, job.id);
  work(async () => "rescued", { stalledInterval: 100 });
  await finished(queue, 1);
  assert.equal((await queue.getJob(job.id)).returnvalue, "rescued");
});

test("a scheduler repeats its job, and duplicates are dropped", async (t) => {
  const { queue, work } = open(t, "schedules");
  await times(5, () => queue.add("single", {}, { deduplication: { id: "same" } }));
  await queue.upsertJobScheduler("tick", { every: 50, limit: 3 });
  const names = [];
  work(async (job) => names.push(job.name));
  await finished(queue, 4);
  assert.deepEqual(names.sort(), ["single", "tick", "tick", "tick"]);
});

test("a queue lists its workers, pauses, and is removed without a trace", async (t) => {
  const { queue, work } = open(t, "admin");
  await queue.pause();
  const worker = work(async () => {});
  await until("the worker is listed", async () => (await queue.getWorkers()).length === 1);
  const job = await queue.add("held", {});
  assert.equal(await queue.isPaused(), true);
  assert.equal(await queue.getCompletedCount(), 0);
  await queue.resume();
  await finished(queue, 1);
  await worker.close();
  await queue.obliterate();
  assert.equal(await queue.getJob(job.id), undefined);
});
