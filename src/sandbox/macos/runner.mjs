// Runs snippet.mjs with the macOS SDK in scope, and writes what became of it to answer.json.
import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';

const [pumpMs, limitMs] = process.argv.slice(2).map(Number);
const beside = (name) => new URL(name, import.meta.url);

// simbroker enforces the timeout. This is for when it has been killed, and works while the snippet spins.
const watchdog = `setTimeout(() => process.kill(-process.pid, 'SIGKILL'), ${limitMs + 2000})`;
new Worker(watchdog, { eval: true }).unref();

// What is printed just before an exit or a crash must not be left in a buffer.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

try {
  await import('@nativescript/macos-node-api');
} catch (error) {
  writeFileSync(beside('bridge-failure.txt'), String(error?.message ?? error));
  process.exit(1);
}

const began = performance.now();
process.on('uncaughtException', fail);
try {
  if (pumpMs > 0) startPumping();
  const result = await (await import(beside('snippet.mjs'))).default;
  if (pumpMs > 0) await sleep(pumpMs);
  finish({ ok: true, result });
} catch (error) {
  fail(error);
}

function fail(error) {
  finish({ ok: false, error: String(error?.message ?? error), stack: error?.stack?.toString() });
}

function finish(answer) {
  writeFileSync(beside('answer.json'), JSON.stringify({ ...answer, ms: performance.now() - began }, encode));
  process.exit(0);
}

// For the values that JSON would drop, or refuse.
function encode(_key, value) {
  if (typeof value === 'bigint' || typeof value === 'symbol' || value instanceof Error) return String(value);
  if (typeof value === 'function') return `[function ${value.name}]`;
  if (value instanceof Map || value instanceof Set) return [...value];
  if (typeof NSObject === 'function' && value instanceof NSObject) return String(value.description);
  return value;
}

// Node has a loop of its own, so Cocoa's only turns when it is asked for an event.
function startPumping() {
  objc.import('AppKit');
  const app = NSApplication.sharedApplication;
  const next = () => app.nextEventMatchingMaskUntilDateInModeDequeue(NSEventMask.Any, null, NSDefaultRunLoopMode, true);
  setInterval(() => {
    for (let event = next(); event; event = next()) app.sendEvent(event);
  }, 5);
}
