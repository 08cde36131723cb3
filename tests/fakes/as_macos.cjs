// Preloaded into Node, so that a CLI for Macs runs on Linux and reaches only the fakes in the test's home folder.
const children = require('node:child_process');
const net = require('node:net');
const os = require('node:os');
const path = require('node:path');

Object.defineProperty(process, 'platform', { value: 'darwin' });

// React Native reads an app's id with this tool, which is on no PATH.
const { execFileSync } = children;
children.execFileSync = (program, ...rest) =>
  execFileSync(program === '/usr/libexec/PlistBuddy' ? 'PlistBuddy' : program, ...rest);

// With no interface, Expo doesn't probe for the network's gateway.
os.networkInterfaces = () => ({});

// A usbmuxd with no phones. Its messages begin with 16 bytes, of which the first four are the length.
function startUsbmuxd() {
  const socket = path.join(os.homedir(), `usbmuxd-${crypto.randomUUID()}`);
  const message = Buffer.from(`${'\0'.repeat(16)}<?xml version="1.0"?><plist><dict><key>DeviceList</key><array/></dict></plist>`);
  message.writeUInt32LE(message.length);
  net.createServer((client) => client.unref().once('data', () => client.end(message))).listen(socket).unref();
  return socket;
}

// Every connection passes through here, and none but that to the fake usbmuxd is made.
const { connect } = net.Socket.prototype;
net.Socket.prototype.connect = function (...given) {
  const [target, onConnect] = given.flat();
  if (target?.path === '/var/run/usbmuxd') {
    return connect.call(this, { path: startUsbmuxd() }, onConnect ?? undefined);
  }
  process.nextTick(() => this.destroy(Object.assign(new Error('the test has no network'), { code: 'ECONNREFUSED' })));
  return this;
};
