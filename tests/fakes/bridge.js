// Stands in for the macOS bridge: a class to ask, and an event queue that moves only when it is pumped.
const queue = [];

Object.assign(globalThis, {
  objc: { import() {} },
  NSObject: class {
    description = '<NSObject: 0x1>';
  },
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
