// Stands in for the macOS bridge: a few classes, and an event queue that moves only when it is pumped.
const queue = [];

class NSObject {
  description = '<NSObject: 0x1>';
}

class NSArray extends NSObject {
  #items;
  constructor(items) { super(); this.#items = items; }
  get count() { return this.#items.length; }
  objectAtIndex(index) { return this.#items[index]; }
}

class NSDictionary extends NSObject {
  #entries;
  constructor(entries) { super(); this.#entries = entries; }
  get allKeys() { return new NSArray(Object.keys(this.#entries)); }
  objectForKey(key) { return this.#entries[key]; }
}

// As in the real bridge, a struct's fields are accessors on its prototype.
const struct = (fields) => {
  const accessors = Object.entries(fields).map(([name, value]) => [name, { get: () => value }]);
  return Object.create(Object.defineProperties({}, Object.fromEntries(accessors)));
};

Object.assign(globalThis, {
  objc: { import() {} },
  NSObject,
  NSArray,
  NSDictionary,
  NSScreen: { mainScreen: { frame: struct({ size: struct({ width: 1512, height: 982 }) }) } },
  // As with the real bridge's callbacks, Node does not stay alive for this one.
  callBackLater: (callback) => setTimeout(callback, 100, 'called back').unref(),
  NSHost: { name: 'stand-in' },
  NSEventMask: { Any: -1 },
  NSDefaultRunLoopMode: 'default',
  NSApplication: {
    sharedApplication: {
      nextEventMatchingMaskUntilDateInModeDequeue: () => queue.shift() ?? null,
      sendEvent: (event) => event(),
    },
  },
  postEvent: (event) => queue.push(event),
});
