// Where the scene comes from: the saved file itself, or an MCP Apps host.

const INLINE_HEIGHT = 560;

const HANDSHAKE_SECONDS = 10;
const CALL_SECONDS = 90;
// A reply does not name its tool, so it is told by the first of these fields that it has.
const TOOL_BY_FIELD = {
  objects: "describe_space", nodes: "get_dependencies", edges: "trace_column", steps: "explain_column", items: "get_impact",
};

function say(text, retry) {
  $("#status").hidden = false;
  refill($("#status"), html("p", {}, text), retry && retryButton(retry));
}

// Shows a failure, with a button that makes the attempt again.
const attempt = (work) => work().catch((error) => say(`No picture. ${error.message}`, () => attempt(work)));

async function savedAccount(node) {
  if (node.account) return node.account;
  throw new Error(node.failure ?? "Saving ran out of time before it reached this object.");
}

function connectToHost() {
  const waiting = new Map();
  const context = {};
  let lastId = 0;
  let question = {};
  let patience;

  const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  const request = (method, params, seconds = CALL_SECONDS) => new Promise((resolve, reject) => {
    waiting.set(++lastId, { resolve, reject });
    setTimeout(() => reject(new Error(`The client did not answer within ${seconds} seconds.`)), seconds * 1000);
    send({ id: lastId, method, params });
  });
  const textOf = (result) => result.content?.[0]?.text ?? "";

  // A host may drop structured content, and the text is the same JSON.
  function replyOf(result) {
    const reply = result.structuredContent ?? (textOf(result).startsWith("{") && JSON.parse(textOf(result)));
    if (!reply?.success) throw new Error(reply?.error ? `${reply.error.code}: ${reply.error.message}` : textOf(result));
    return reply;
  }

  async function describe(node) {
    const asked = { environment: question.environment, space: node.space, technical_name: node.technical_name, limit: 1000 };
    return (node.account ??= replyOf(await request("tools/call", { name: "describe_object", arguments: asked })).data);
  }

  async function draw(result) {
    const { data } = replyOf(result);
    say("Laying out…");
    const tool = TOOL_BY_FIELD[Object.keys(TOOL_BY_FIELD).find((field) => field in data)];
    const drawn = await request("tools/call", { name: "draw_lineage", arguments: { tool, arguments: question } });
    const scene = drawn._meta?.["datasphere-mcp/scene"];
    if (!scene) throw new Error(drawn.isError ? textOf(drawn) : "This client did not pass the layout on.");
    picture.show(scene, describe, data);
  }

  function adopt(changes = {}) {
    Object.assign(context, changes);
    if (changes.theme) document.documentElement.dataset.theme = changes.theme;
    const full = context.displayMode === "fullscreen";
    $("#theme").hidden = Boolean(context.theme);
    $("#expand").hidden = !context.availableDisplayModes?.includes("fullscreen");
    $("#expand").textContent = full ? "Leave full screen" : "Full screen";
    const { height, maxHeight } = context.containerDimensions ?? {};
    if (full || height) return;
    const size = { width: innerWidth, height: Math.min(INLINE_HEIGHT, maxHeight ?? INLINE_HEIGHT) };
    if (size.height !== innerHeight) send({ method: "ui/notifications/size-changed", params: size });
  }

  const notifications = new Map(Object.entries({
    "ui/notifications/tool-input": (params) => (question = params.arguments ?? {}),
    "ui/notifications/tool-result": (result) => {
      clearTimeout(patience);
      // A failed question would only fail again.
      if (result.isError) draw(result).catch((error) => say(`No picture. ${error.message}`));
      else attempt(() => draw(result));
    },
    "ui/notifications/tool-cancelled": () => {
      clearTimeout(patience);
      say("The call was cancelled.");
    },
    "ui/notifications/host-context-changed": adopt,
  }));

  addEventListener("message", ({ source, data }) => {
    if (source !== parent || data?.jsonrpc !== "2.0") return;
    if (!data.method) {
      if (data.error) waiting.get(data.id)?.reject(new Error(data.error.message));
      else waiting.get(data.id)?.resolve(data.result);
      waiting.delete(data.id);
    } else if (data.id === undefined) notifications.get(data.method)?.(data.params);
    else if (["ping", "ui/resource-teardown"].includes(data.method)) send({ id: data.id, result: {} });
    else send({ id: data.id, error: { code: -32601, message: "Method not found" } });
  });

  $("#expand").addEventListener("click", async () => {
    const wanted = context.displayMode === "fullscreen" ? "inline" : "fullscreen";
    adopt({ displayMode: (await request("ui/request-display-mode", { mode: wanted })).mode });
  });

  async function greet() {
    say("Waiting for the answer…");
    const { hostContext } = await request("ui/initialize", {
      protocolVersion: "2026-01-26",
      appInfo: { name: "datasphere-lineage", version: "1" },
      appCapabilities: { availableDisplayModes: ["inline", "fullscreen"] },
    }, HANDSHAKE_SECONDS);
    // A host hands the result over after each handshake. One that comes later is still drawn.
    patience = setTimeout(() => say("No picture. The client has not passed the answer on.", () => attempt(greet)), CALL_SECONDS * 1000);
    send({ method: "ui/notifications/initialized", params: {} });
    adopt(hostContext);
  }

  attempt(greet);
}

const saved = JSON.parse($("#scene").textContent);
if (saved) picture.show(saved, savedAccount);
else connectToHost();
