// Calls a server over TLS, with the certificates in the working folder, and prints what it got.
import { readFileSync } from "node:fs";
import process from "node:process";

import { Redis } from "ioredis";
import { createClient } from "redis";

const url = `rediss://localhost:${process.argv[2]}`;
const [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map((name) => readFileSync(name));

const old = new Redis(url, { tls: { ca, cert, key, maxVersion: "TLSv1.2" }, retryStrategy: null });
const counts = await Promise.all(Array.from({ length: 1000 }, () => old.incr("node")));
await old.quit();

const socket = { tls: true, ca, cert, key, reconnectStrategy: false };
const recent = await createClient({ url, socket }).connect();
process.stdout.write(`${counts.at(-1)} ${await recent.incr("node")}\n`);
await recent.close();
