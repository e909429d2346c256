export interface Options {
  /** Those of the `tidelock` command, such as `["--scripts", "lua"]`. */
  flags?: readonly string[];
  /** Makes the server's time stand still, until `clock` moves it. */
  testClock?: boolean;
}

/** When a method resolves, the keys that were due have expired and the timeouts have been sent. */
export interface Clock {
  advance(milliseconds: number): Promise<void>;
  /** Moves to a date or a Unix time in milliseconds, which may be in the past. */
  set(moment: Date | number): Promise<void>;
}

export interface Server {
  readonly host: string;
  readonly port: number;
  readonly url: string;
  readonly pid: number;
  /** Needs `testClock`. */
  readonly clock: Clock;
  /** Resolves once that many clients wait in a command such as BLPOP: by default one, within 10 s. */
  waitUntilBlocked(clients?: number, timeoutMilliseconds?: number): Promise<void>;
  /** Kills the server, and resolves once it has gone. */
  stop(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

/**
 * Starts an empty server on a free loopback port, which writes nothing to disk. It ends at `stop()`,
 * or with this process, even if that is killed. Its warnings go to standard error.
 */
export function start(options?: Options): Promise<Server>;

/** The path of the `tidelock` program. */
export const binary: string;

/** A folder for `workspace.library` of the Lua language server. */
export const annotations: string;
