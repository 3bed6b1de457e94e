// What is said in words: the heading, the notices and the side panel.

function showHeading(scene) {
  const links = counted(scene.total_edges, "link");
  const boxes = scene.nodes[0].is_object === false ? "node" : "object";
  document.title = $("#title").textContent = scene.title;
  $("#summary").textContent = joined(
    `${scene.kind} in ${scene.environment}`,
    ...scene.filters,
    counted(scene.nodes.length, boxes),
    scene.edges.length < scene.total_edges ? `${scene.edges.length.toLocaleString("en")} of ${links}` : links,
    scene.as_of && `as of ${scene.as_of.slice(0, 16).replace("T", " ")} UTC`);
}

// `page` is the data of the reply that the model was given, if there was one.
function showNotices(scene, page) {
  const leftOut = scene.total_edges - scene.edges.length;
  const undrawn = scene.total_nodes - scene.nodes.length;
  const paged = page?.edges && page.edges.length < page.total;
  const lines = [
    leftOut > 0 && `More pages exist. Left out, farthest first: ${counted(leftOut, "link")}. A picture holds ` +
      `${scene.limits.nodes} objects and ${counted(scene.limits.edges, "link")}; ask a narrower question for the rest.`,
    undrawn > 0 && `Left out: ${counted(undrawn, "object")}.`,
    paged && `The reply in the conversation is one page of several, with ${page.edges.length} of ${counted(page.total, "link")}.`,
    ...scene.gaps.map((gap) => `Gap (${spoken(gap.reason)}) at ${gap.subject}${gap.detail ? `: ${gap.detail}` : ""}`),
    ...scene.warnings,
  ].filter(Boolean);
  const counts = joined(
    (leftOut > 0 || undrawn > 0 || paged) && "More pages",
    scene.gaps.length && `Incomplete: ${counted(scene.gaps.length, "gap")}`,
    scene.warnings.length && counted(scene.warnings.length, "warning"));
  $("#notices").hidden = !lines.length;
  refill($("#notices summary"), html("b", {}, counts), ` — ${lines[0]}`);
  refill($("#notices ul"), lines.map((line) => html("li", {}, line)));
}

const soft = (text, more = "") => text && html("span", { class: `soft ${more}` }, text);
const retryButton = (retry) => html("button", { class: "retry", click: retry }, "Try again");
const section = (title, entries) => entries.length && [html("h3", {}, title), entries];

function columnEntries({ business_name, columns, total_columns }) {
  return [
    business_name && [html("h3", {}, "Label"), html("p", {}, business_name)],
    html("h3", {}, counted(total_columns, "column")),
    columns.map((column) => html("div", { class: "entry" },
      html("span", {}, column.name),
      soft(joined(column.key && "key", column.measure && "measure", column.type)),
      column.label !== column.name && soft(column.label, "wide"),
      column.formula && html("code", {}, column.formula))),
    columns.length < total_columns && soft(`The first ${columns.length} are shown; describe_object pages through all.`),
  ];
}

function listDetails(title, nodes, picture) {
  return [
    html("h2", {}, title),
    section(counted(nodes.length, "object"), nodes.map((node) =>
      html("button", { class: "entry", click: () => picture.chooseNode(node) },
        html("span", {}, node.technical_name), soft(aboutNode(node))))),
  ];
}

function nodeDetails(node, column, picture) {
  const entry = (link, text) => html("button", { class: "entry", click: () => picture.chooseLink(link) },
    html("span", {}, text), soft(kindsOf(link)));
  const named = (link, name) => (node.rows.length ? linkName(link) : name);
  const [sources, users] = picture.startsOf(node, column).map((place) =>
    [...new Set(picture.scene.places[place].map(([edge]) => picture.scene.edges[edge].link))]);
  const columns = html("div", { id: "columns" });
  function readColumns() {
    refill(columns, html("h3", {}, "Reading columns…"));
    picture.describe(node).then(
      (account) => refill(columns, columnEntries(account)),
      (error) => refill(columns, html("p", { class: "caution" }, `Its columns could not be read. ${error.message}`),
        parent !== window && retryButton(readColumns)));
  }
  if (node.space && node.resolved !== false && node.is_object !== false) readColumns();
  return [
    html("h2", {}, endName(node, column)),
    soft(aboutNode(node)),
    node.status && html("p", { class: "caution" }, `Status: ${spoken(node.status)}`),
    picture.scene.gaps.filter((gap) => gap.subject === node.id).map((gap) =>
      html("p", { class: "caution" }, gap.detail ?? spoken(gap.reason))),
    Object.entries(node.notes ?? {}).map(([title, lines]) => section(title, lines.map((line) => html("code", {}, line)))),
    section("Depends on", sources.map((link) => entry(link, named(link, link.from.technical_name)))),
    section("Used by", users.map((link) => entry(link, named(link, link.to.technical_name)))),
    columns,
  ];
}

function linkDetails(link, picture) {
  const end = (node, column, role) => html("button", { class: "entry", click: () => picture.chooseNode(node, column) },
    html("span", {}, endName(node, column)), soft(role));
  return [
    html("h2", {}, "Link"),
    section("Ends", [end(link.from, link.fromColumn, "referenced"), end(link.to, link.toColumn, "dependent")]),
    link.edges.map((edge) => [
      html("h3", {}, joined(spoken(edge.kind), edge.join_type && `${edge.join_type} join`, edge.version && `${edge.version} version only`)),
      edge.note && html("code", {}, edge.note),
      edge.bears_on && [soft("Bears on"), html("code", {}, edge.bears_on.join(", "))],
      edge.expression && [soft("Formula"), html("code", {}, edge.expression)],
      edge.flow && [soft("Carried by the flow"), html("code", {}, edge.flow)],
      edge.evidence && [soft(`Evidence in ${edge.evidence.object}`), html("code", {}, edge.evidence.pointer)],
    ]),
  ];
}
