// Runs SAP's CLI through its module API, one command for each line on stdin.
// It holds a pass for the gate and nothing else, and ends when stdin closes.
import { createInterface } from "node:readline";

// The CLI steers itself with exceptions. Their stack traces would double the time of a command.
Error.stackTraceLimit = 0;

const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
const lines = input[Symbol.asyncIterator]();
const receive = async () => JSON.parse((await lines.next()).value);
const report = (outcome) => console.log(JSON.stringify({ outcome, memory: process.memoryUsage.rss() }));

// The CLI prompts for a value that it lacks, and nobody is there to answer.
process.stdin.on("newListener", (event) => {
  if (event !== "keypress") return;
  report("failed");
  process.exit();
});

const { module, host, pass } = await receive();
process.env.ACCESS_TOKEN = pass;
const cli = await import(module);
cli.configure({ customLogger: { output() {} } });

// Another command that has one of these requires it or has a default for it, so it inherits no value.
// That spares a reset, which costs as much as twenty commands, between lists and reads.
const NEVER_INHERITED = [
  "--space", "--technical-name", "--select", "--top", "--skip", "--definitions", "--no-space-definition",
];

let commands;
let given;

async function run({ command, options }) {
  // The CLI remembers options, across commands too, and only getCommands makes it forget one.
  const sticks = ([earlier, names]) =>
    names.some((name) => !(name in options) && (earlier === command || !NEVER_INHERITED.includes(name)));
  if (!commands || Object.entries(given).some(sticks)) {
    commands = await cli.getCommands(host);
    given = {};
  }
  if (!Object.hasOwn(commands, command)) return "unknown";
  given[command] = Object.keys(options);
  await commands[command]({ "--host": host, ...options });
  if (command === "config cache init") commands = await cli.getCommands(host);
  return "done";
}

for (;;) {
  // Errors can hold the pass, so none is reported.
  report(await run(await receive()).catch(() => "failed"));
}
