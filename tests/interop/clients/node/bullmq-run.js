// The run that benches/peers records: adds jobs to a queue and works through them.
// Arguments: port, queue name.
import { argv } from "node:process";

import { Queue, Worker } from "bullmq";

const JOBS = 300;
const connection = { host: "127.0.0.1", port: Number(argv[2]) };
const name = argv[3];

const queue = new Queue(name, { connection });
for (let job = 0; job < JOBS; job++) {
  const priority = job % 4 === 0 ? 1 + (job % 5) : 0;
  await queue.add("mail", { order: job, lines: [1, 2, 3] }, { priority, removeOnComplete: 100 });
}
const worker = new Worker(name, async (job) => ({ sent: job.data.order }), { connection });
await new Promise((resolve) => {
  let left = JOBS;
  worker.on("completed", () => --left === 0 && resolve());
});
await worker.close();
await queue.close();
