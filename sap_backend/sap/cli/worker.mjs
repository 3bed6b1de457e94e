// Runs SAP's CLI through its module API, one command for each line on stdin.
// It holds a pass for the gate and nothing else, and ends when stdin closes.
import { createInterface } from "node:readline";

const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
const lines = input[Symbol.asyncIterator]();
const receive = async () => JSON.parse((await lines.next()).value);

const { module, host, pass } = await receive();
process.env.ACCESS_TOKEN = pass;
const cli = await import(module);
cli.configure({ customLogger: { output() {} } });

let commands;
let given;

async function run({ command, options }) {
  // The CLI remembers options, and only getCommands makes it forget one.
  if (!commands || given[command]?.some((name) => !(name in options))) {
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
  const outcome = await run(await receive()).catch(() => "failed");
  console.log(JSON.stringify({ outcome, memory: process.memoryUsage.rss() }));
}
