// Runs snippet.mjs with the macOS SDK in scope, and writes what became of it to answer.json.
import { existsSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';

const [pumpMs, limitMs] = process.argv.slice(2).map(Number);
const beside = (name) => new URL(name, import.meta.url);

// simbroker enforces the timeout. This is for when it has been killed, and works while the snippet spins.
const watchdog = `setTimeout(() => process.kill(-process.pid, 'SIGKILL'), ${limitMs + 2000})`;
new Worker(watchdog, { eval: true }).unref();

// What is printed just before an exit or a crash must not be left in a buffer.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

// The bridge's loader takes the path of its library from a URL, without decoding it. In 0.4.0 it also
// names two folders that the package does not have.
const dlopen = process.dlopen;
process.dlopen = (module, path, ...flags) => {
  const found = existsSync(path) ? path : decodeURIComponent(path);
  const published = found.replace('/macos-arm64_x86_64/', '/macos-arm64/').replace('/Versions/A/', '/Versions/0.1.0/');
  return dlopen(module, existsSync(found) ? found : published, ...flags);
};

try {
  await import('@nativescript/macos-node-api');
} catch (error) {
  writeFileSync(beside('bridge-failure.txt'), String(error?.message ?? error));
  process.exit(1);
}
process.dlopen = dlopen;

// Node doesn't know that a native callback is due, and would exit while the snippet awaits one.
setInterval(() => {}, 60_000);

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
  if (typeof NSObject === 'function' && value instanceof NSObject) return encodeNative(value);
  return value && typeof value === 'object' && Object.keys(value).length === 0 ? encodeStruct(value) : value;
}

function encodeNative(object) {
  const isA = (name) => typeof globalThis[name] === 'function' && object instanceof globalThis[name];
  const items = (array) => Array.from({ length: array.count }, (_, index) => array.objectAtIndex(index));
  if (isA('NSArray')) return items(object);
  if (isA('NSSet')) return items(object.allObjects);
  if (isA('NSDictionary')) return Object.fromEntries(items(object.allKeys).map((key) => [key, object.objectForKey(key)]));
  return String(object.description);
}

// A struct has no properties of its own. Its fields are accessors on its prototype.
function encodeStruct(value) {
  const inherited = Object.entries(Object.getOwnPropertyDescriptors(Object.getPrototypeOf(value) ?? {}));
  const fields = inherited.filter(([name, { get }]) => get && name !== '__proto__');
  return fields.length > 0 ? Object.fromEntries(fields.map(([name]) => [name, value[name]])) : value;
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
