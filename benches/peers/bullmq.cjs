// Adds jobs to a BullMQ queue and works through them. Arguments: port, queue name.
const { Queue, Worker } = require("bullmq");

const JOBS = 300;
const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const name = String(process.argv[3]);

async function main() {
  const queue = new Queue(name, { connection });
  for (let job = 0; job < JOBS; job++) {
    const priority = job % 4 === 0 ? 1 + (job % 5) : 0;
    await queue.add("mail", { order: job, lines: [1, 2, 3] }, { priority, removeOnComplete: 100 });
  }
  const worker = new Worker(name, async (job) => ({ sent: job.data.order }), { connection });
  await new Promise((resolve) => {
    let left = JOBS;
    worker.on("completed", () => --left === 0 && resolve(undefined));
  });
  await worker.close();
  await queue.close();
}

main();
