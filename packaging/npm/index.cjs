// Starts the binary as `tidelock --test-server`, and talks to it. index.d.cts describes the exports.
// This is CommonJS so that Jest can load it too.
/* global __dirname */
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { connect } = require("node:net");
const { join } = require("node:path");
const process = require("node:process");
const { text } = require("node:stream/consumers");

const STANDARD_ERROR = 2;
const REPLY_TIMEOUT = 60_000;

const binary = join(__dirname, "bin", "tidelock");
const annotations = join(__dirname, "annotations");

/** @type {typeof import("./index.cjs").start} */
async function start({ flags = [], testClock = false } = {}) {
  const clockFlags = testClock ? ["--test-clock", "yes"] : [];
  const child = spawn(binary, [...flags, ...clockFlags, "--test-server"], {
    stdio: ["pipe", STANDARD_ERROR, "pipe"],
    // Ctrl-C in a debugger must not reach it.
    detached: true,
  });
  const exited = new Promise((resolve) => child.on("exit", (code, signal) => resolve(signal ?? code)));
  const pipe = /** @type {import("node:stream").Readable} */ (child.stderr);
  const [said] = await Promise.all([text(pipe), once(child, "spawn")]);
  const ready = /^READY (\S+) (\d+)$/m.exec(said);
  if (!ready) {
    const status = await exited;
    throw new Error(said.trim() || `tidelock ended with status ${status}`);
  }
  // A server that nobody stops must not keep the test runner alive.
  child.unref();

  const [host, port] = [ready[1], Number(ready[2])];
  async function stop() {
    child.ref();
    child.kill("SIGKILL");
    await exited;
  }
  return {
    host,
    port,
    url: `redis://${host.includes(":") ? `[${host}]` : host}:${port}`,
    pid: Number(child.pid),
    clock: {
      async advance(milliseconds) {
        await ask(host, port, `CLOCK ADVANCE ${Number(milliseconds)}`);
      },
      async set(moment) {
        await ask(host, port, `CLOCK SET ${Number(moment)}`);
      },
    },
    async waitUntilBlocked(clients = 1, timeoutMilliseconds = 10_000) {
      // It uses no timer and no Date, since tests often replace those.
      const deadline = process.uptime() + timeoutMilliseconds / 1000;
      for (;;) {
        const blocked = /^blocked_clients:(\d+)/m.exec(await ask(host, port, "INFO clients"));
        if (Number(blocked?.[1]) >= clients) return;
        if (process.uptime() > deadline) {
          throw new Error(`fewer than ${clients} clients were blocked after ${timeoutMilliseconds} ms`);
        }
      }
    },
    stop,
    [Symbol.asyncDispose]: stop,
  };
}

/**
 * @param {string} host
 * @param {number} port
 * @param {string} command
 */
async function ask(host, port, command) {
  const socket = connect({ host, port, timeout: REPLY_TIMEOUT });
  socket.on("timeout", () => socket.destroy(new Error(`tidelock did not answer ${command}`)));
  socket.write(`${command}\r\nQUIT\r\n`);
  const said = await text(socket);
  if (!/^[+$]/.test(said)) {
    throw new Error(said.slice(1).split("\r")[0] || "the server closed the connection");
  }
  return said;
}

module.exports = { start, binary, annotations };
