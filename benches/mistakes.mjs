// Counts the planted mistakes that the sandbox's check blocks, and its errors on shipped code, beside tsc's.
//
//     cargo build && node benches/mistakes.mjs target/debug/simbroker [--seed N] [--verbose]
//
// It needs Node 20 and npm. The exit status is 1 if under 90% are blocked, or if @nativescript/core draws an error.
import { execFileSync, spawn } from 'node:child_process';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import readline from 'node:readline';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

const CORE = '@nativescript/core@9.0.20';
const PLUGINS = [
  '@nativescript/background-http@6.0.2',
  '@nativescript/biometrics@1.3.1',
  '@nativescript/camera@7.0.0',
  '@nativescript/contacts@2.1.0',
  '@nativescript/datetimepicker@3.0.4',
  '@nativescript/email@2.1.0',
  '@nativescript/geolocation@9.0.0',
  '@nativescript/haptics@3.1.0',
  '@nativescript/local-notifications@7.0.0',
  '@nativescript/social-share@2.3.0',
  '@nativescript-community/ble@3.1.22',
  '@nativescript-community/perms@3.0.11',
  '@nativescript-community/ui-canvas@4.6.52',
  '@nativescript-community/ui-collectionview@6.0.28',
  '@nativescript-community/ui-webview@1.6.0',
];
const PER_KIND = 60;
// A function may rely on its caller's version test, so shipped code is checked against the newest iOS.
const NEWEST_IOS = '26.5';
const OLD_IOS = '18.0';

const { values: options, positionals: [binary = 'target/debug/simbroker'] } = parseArgs({
  allowPositionals: true,
  options: { seed: { type: 'string', default: '1' }, verbose: { type: 'boolean' } },
});
const work = fileURLToPath(new URL('../target/mistakes', import.meta.url));
const ts = createRequire(import.meta.url)(fetchPackage('typescript@5.9.3'));
const declarations = filesIn(path.join(fetchPackage('@nativescript/types-ios@9.1.2'), 'lib'), '.d.ts');
const declaredWords = new Set(declarations.flatMap((file) => fs.readFileSync(file, 'utf8').match(/\w+(?=[(<])/g)));

function fetchPackage(spec) {
  const folder = path.join(work, spec.replace('/', '-'));
  if (!fs.existsSync(path.join(folder, 'package'))) {
    fs.mkdirSync(folder, { recursive: true });
    const tarball = execFileSync('npm', ['pack', '--ignore-scripts', '--loglevel=error', spec], { cwd: folder });
    execFileSync('tar', ['-xzf', String(tarball).trim()], { cwd: folder });
  }
  return path.join(folder, 'package');
}

function filesIn(folder, ending) {
  const names = fs.readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(ending));
  return names.sort().map((name) => path.join(folder, name));
}

// The minimal standard generator of Park and Miller.
let state = Number(options.seed);
function pick(items) {
  state = (state * 48271) % 2147483647;
  return items[state % items.length];
}

const parse = (text) => ts.createSourceFile('code.js', text, ts.ScriptTarget.Latest, true);
const isAppleName = (name) => /^[A-Z]{3,}[a-z]/.test(name);

function descendants(node, found = []) {
  ts.forEachChild(node, (child) => void (found.push(child), descendants(child, found)));
  return found;
}

function declaredNames(nodes) {
  const kinds = ['VariableDeclaration', 'Parameter', 'BindingElement', 'FunctionDeclaration', 'ClassDeclaration',
    'ImportClause', 'ImportSpecifier', 'NamespaceImport'].map((kind) => ts.SyntaxKind[kind]);
  return new Set(nodes.filter((node) => kinds.includes(node.kind)).map((node) => node.name?.text).filter(Boolean));
}

// Each outermost function becomes a snippet. The names that it takes from its file become parameters.
function functionsOf(spec) {
  const snippets = [];
  for (const file of filesIn(fetchPackage(spec), '.ios.js')) {
    // The compiler has replaced each enum member with its number and a comment. This undoes that for Apple's.
    const text = fs.readFileSync(file, 'utf8').replace(/-?\d+ \/\* ([A-Z]{3,}[a-z]\w*\.\w+) \*\//g, '$1');
    const source = parse(text);
    const declared = declaredNames(descendants(source));
    const visit = (node) => {
      const isCompiledClass = ts.isFunctionExpression(node) && node.parameters[0]?.name.text === '_super';
      if (!ts.isFunctionLike(node) || !node.body || isCompiledClass) return void ts.forEachChild(node, visit);
      const used = new Set(descendants(node).filter(ts.isIdentifier).map((id) => id.text));
      const own = node.getText().replace(/^export (default )?/, '').replaceAll('import.meta', 'globalThis');
      const wrapped = ts.isClassElement(node) ? `class extends Base { ${own} }` : `(${own})`;
      const parameters = new Set(['Base', ...[...declared].filter((name) => used.has(name))]);
      const line = source.getLineAndCharacterOfPosition(node.getStart()).line + 1;
      snippets.push({ place: `${path.relative(work, file)}:${line}`, code: `((${[...parameters]}) => ${wrapped});` });
    };
    visit(source);
  }
  return snippets;
}

// The places where a mistake can go, found by syntax alone: the members and calls along a chain that
// starts at a global with an Apple-style name, or at a variable that is initialised from such a chain.
function sitesOf(snippet) {
  const nodes = descendants(parse(snippet.code));
  const declared = declaredNames(nodes);
  const variables = new Set();
  const isAppleGlobal = (node) => ts.isIdentifier(node) && isAppleName(node.text) && !declared.has(node.text);
  const isSdk = (node) => {
    const isLink = ts.isPropertyAccessExpression(node) || ts.isCallExpression(node) || ts.isNewExpression(node);
    return isLink ? isSdk(node.expression) : isAppleGlobal(node) || (ts.isIdentifier(node) && variables.has(node.text));
  };
  for (const node of nodes.filter(ts.isVariableDeclaration)) {
    if (node.initializer && isSdk(node.initializer)) variables.add(node.name.text);
  }
  const members = nodes.filter((node) => ts.isPropertyAccessExpression(node) && isSdk(node));
  const calls = nodes.filter((node) => ts.isCallExpression(node) && isSdk(node));
  return {
    members,
    calls,
    methodCalls: calls.filter((call) => ts.isPropertyAccessExpression(call.expression)),
    statics: members.filter((member) => isAppleGlobal(member.expression)),
    assigned: members.filter(({ parent, pos }) => parent.operatorToken?.getText() === '=' && parent.left.pos === pos),
    statements: members.length > 0 ? nodes.filter((node) => ts.isStatement(node) && ts.isBlock(node.parent)) : [],
  };
}

function swiftName({ expression, name: { text } }) {
  if (expression.getText() === 'UIColor') return text.match(/^(\w+)Color$/)?.[1];
  if (/^(hidden|opaque|enabled|selected|translucent|active|\w+Enabled)$/.test(text)) {
    return `is${text[0].toUpperCase()}${text.slice(1)}`;
  }
  return isAppleName(expression.getText()) ? text.match(/^(shared|default|current|main|standard)[A-Z]/)?.[1] : undefined;
}

const replace = (node, text) => [node.getStart(), node.end, text];
const dropLastArgument = ({ arguments: all }) => [all.at(-2)?.end ?? all.pos, all.end, ''];

// Each kind gives the mistakes that it could plant. A mistake is a list of edits, in the order of the text.
const KINDS = {
  'Swift class name': ({ statics }) =>
    statics
      .filter(({ expression, name }) => /^NS/.test(expression.text) && /^[a-z]|^URL|^JSON|^UUID/.test(name.text))
      .map(({ expression }) => [replace(expression, expression.text.slice(2))]),
  'Swift member name': ({ members }) => members.filter(swiftName).map((member) => [replace(member.name, swiftName(member))]),
  'Selector that lacks a part': ({ methodCalls }) =>
    methodCalls
      .map((call) => [call, call.expression.name.text.replace(/[A-Z][a-z]+$/, '')])
      // What is left of a selector is often another, and so no mistake.
      .filter(([call, shorter]) => call.arguments.length > 1 && !declaredWords.has(shorter))
      .map(([call, shorter]) => [replace(call.expression.name, shorter), dropLastArgument(call)]),
  'Invented method': ({ methodCalls }) =>
    methodCalls.map(({ expression: { name } }) => [
      replace(name, pick([`${name.text}Now`, `${name.text}Safely`, 'configure', 'refresh', 'getDefault', 'applyStyle'])),
    ]),
  'Invented property, assigned': ({ assigned }) =>
    assigned.map(({ name }) => [replace(name, name.text + pick(['Value', 'Mode', 'Style', 'Enabled', 's']))]),
  'Wrong enum member': ({ statics }) =>
    statics
      .filter(({ name }) => /^[A-Z][a-z]/.test(name.text))
      .map(({ name }) => [replace(name, pick([name.text[0].toLowerCase() + name.text.slice(1), `${name.text}Style`, 'Standard']))]),
  // A last NSError** may be left out, so that would be no mistake.
  'An argument too few': ({ calls }) =>
    calls
      .filter((call) => call.arguments.length > 0 && !call.expression.getText().endsWith('Error'))
      .map((call) => [dropLastArgument(call)]),
  'API newer than the OS': ({ statements }) =>
    statements.map((statement) => {
      const use = pick(['UIGlassEffect.new()', 'UIButtonConfiguration.glassButtonConfiguration()', 'UIView.new().updateProperties()']);
      return [[statement.getStart(), statement.getStart(), `${use}; `]];
    }),
};

function plant(snippets) {
  const sites = snippets.map(sitesOf);
  const planted = [];
  for (const [kind, mistakesAt] of Object.entries(KINDS)) {
    const left = snippets.flatMap((original, at) => mistakesAt(sites[at]).map((edits) => ({ original, edits })));
    for (let count = 0; count < PER_KIND && left.length > 0; count++) {
      const [{ original, edits }] = left.splice(left.indexOf(pick(left)), 1);
      const code = edits.reduceRight((text, [from, to, put]) => text.slice(0, from) + put + text.slice(to), original.code);
      const line = code.split('\n')[original.code.slice(0, edits[0][0]).split('\n').length - 1].trim();
      planted.push({ kind, original, code, line });
    }
  }
  return planted;
}

// Starts `simbroker sandbox serve`, and gives a function from a snippet to the messages of its errors.
async function startCheck() {
  const env = { ...process.env, SIMBROKER_HOME: path.join(work, 'state') };
  execFileSync(binary, ['sandbox', 'verify', '-'], { env, input: '' });
  const server = spawn(binary, ['sandbox', 'serve'], { env, stdio: ['pipe', 'pipe', 'inherit'] });
  const replies = readline.createInterface(server.stdout)[Symbol.asyncIterator]();
  const send = (message) => server.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
  let id = 0;
  const request = async (method, params) => {
    send({ id: ++id, method, params });
    return JSON.parse((await replies.next()).value).result;
  };
  await request('initialize', { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'mistakes', version: '1' } });
  send({ method: 'notifications/initialized' });
  return async (code, os_version) => {
    const report = (await request('tools/call', { name: 'verify_snippet', arguments: { code, os_version } })).structuredContent;
    if (!report.checked) throw new Error(`not checked: ${JSON.stringify(report)}\n${code}`);
    return report.findings.filter((finding) => finding.severity === 'error').map((finding) => finding.message);
  };
}

// The messages of `tsc --checkJs` for each snippet, with the same declarations.
function tscErrors(snippets) {
  const texts = new Map(snippets.map((snippet, at) => [`/snippets/${at}.js`, `${snippet.code}\nexport {};`]));
  const settings = { allowJs: true, checkJs: true, noEmit: true, lib: ['lib.esnext.d.ts', 'lib.dom.d.ts'], target: ts.ScriptTarget.ESNext, types: [] };
  const host = ts.createCompilerHost(settings);
  const { readFile } = host;
  host.readFile = (file) => texts.get(file) ?? readFile(file);
  const program = ts.createProgram([...declarations, ...texts.keys()], settings, host);
  const messages = (file) => program.getSemanticDiagnostics(program.getSourceFile(file)).map((it) => ts.flattenDiagnosticMessageText(it.messageText));
  return new Map([...texts.keys()].map((file, at) => [snippets[at], messages(file)]));
}

const [core, plugins] = [functionsOf(CORE), PLUGINS.flatMap(functionsOf)];
const planted = plant(core);
const check = await startCheck();
const tsc = tscErrors([...core, ...plugins, ...planted]);

// A mistake counts as found only if it adds an error that the function did not already have.
const addsError = (after, before) => after.some((message) => !before.includes(message)) || after.length > before.length;
for (const mistake of planted) {
  mistake.blocked = addsError(await check(mistake.code, OLD_IOS), await check(mistake.original.code, OLD_IOS));
  mistake.flagged = addsError(tsc.get(mistake), tsc.get(mistake.original));
  if (options.verbose && !mistake.blocked) console.error(`missed: ${mistake.kind}: ${mistake.line} (${mistake.original.place})`);
}
const share = (mistakes, field) => (100 * mistakes.filter((mistake) => mistake[field]).length) / mistakes.length;
console.log('| Mistake | Planted | Blocked | Flagged by tsc |\n|---|---|---|---|');
for (const kind of [...Object.keys(KINDS), 'All']) {
  const some = planted.filter((mistake) => kind === 'All' || mistake.kind === kind);
  console.log(`| ${kind} | ${some.length} | ${share(some, 'blocked').toFixed(1)}% | ${share(some, 'flagged').toFixed(1)}% |`);
}

console.log('\n| Shipped code | Functions | Lines | With an error | With an error from tsc |\n|---|---|---|---|---|');
for (const [name, snippets] of [[CORE, core], [`${PLUGINS.length} plugins`, plugins]]) {
  for (const snippet of snippets) {
    snippet.errors = await check(snippet.code, NEWEST_IOS);
    if (options.verbose) new Set(snippet.errors).forEach((message) => console.error(`${snippet.place}: ${message}`));
  }
  const lines = snippets.reduce((sum, snippet) => sum + snippet.code.split('\n').length, 0);
  const counts = [(it) => it.errors, (it) => tsc.get(it)].map((errors) => snippets.filter((it) => errors(it).length > 0).length);
  console.log(`| ${name} | ${snippets.length} | ${lines} | ${counts.join(' | ')} |`);
}
process.exit(share(planted, 'blocked') >= 90 && core.every((snippet) => snippet.errors.length === 0) ? 0 : 1);
