// Turns a scene into SVG boxes, curves and a legend.

const HUES = [258, 165, 55, 315, 210, 20, 125, 288];
const STROKES = {
  association: "dashed", dimension: "dashed", lookup: "dashed", filter: "dashed", join: "dashed", group: "dashed",
  conversion: "dashed",
  runs: "dotted", reference: "dotted", access_control: "guarded",
};
const strokeOf = (kind) => STROKES[kind] ?? "solid";

// Each space gets initials of its own, so that colour is never the only sign.
function spacesOf(nodes) {
  const spaces = new Map();
  const taken = new Set();
  for (const { space } of nodes) {
    if (!space || spaces.has(space)) continue;
    const words = space.split(/[^\p{L}\p{N}]+/u).filter(Boolean);
    const wanted = words.length > 1 ? words[0][0] + words.at(-1).replace(/^0+(?=.)/, "")[0] : space.slice(0, 2);
    let initials = wanted.toUpperCase();
    for (let number = 2; taken.has(initials); number++) initials = wanted[0].toUpperCase() + number;
    taken.add(initials);
    spaces.set(space, { name: space, initials, style: `--hue:${HUES[spaces.size % HUES.length]};--chroma:.14` });
  }
  if (nodes.some((node) => !node.space)) {
    spaces.set(null, { name: "Outside the tenant", initials: "↗", style: "--hue:260;--chroma:.02" });
  }
  return spaces;
}

function aboutNode(node) {
  if (node.about) return node.about;
  if (!node.space) return joined(node.id.split("/")[2], "outside the tenant");
  return joined(node.space, node.resolved === false ? "not found" : typeName(node.object_type));
}

// The height at which links meet a box's head, or one of its rows.
const levelOf = (node, column, { head, row }) =>
  node.y + (column ? head + 4 + (node.rows.indexOf(column) + 0.5) * row : head / 2);

function drawNode(node, space, { width, head, row }, isRoot, gap) {
  const absent = !node.space || node.resolved === false;
  const flag = joined(...[gap?.reason, node.status].map((word) => word && spoken(word)));
  const label = joined(node.technical_name, aboutNode(node), node.exposed && "exposed", flag);
  node.rowElements = new Map(node.rows.map((name, index) => [
    name,
    svg("g", { class: "row", transform: `translate(0 ${head + 4 + index * row})`, "data-column": name },
      svg("title", {}, name),
      svg("rect", { x: 4, width: width - 8, height: row, rx: 4 }),
      svg("text", { x: 12, y: 15 }, shortened(name, width - 36, "11.5px")),
      node.calculated?.includes(name) && svg("text", { class: "formula", x: width - 12, y: 15 }, "ƒ")),
  ]));
  return svg("g",
    {
      class: `node spaced${isRoot ? " root" : ""}${absent ? " absent" : ""}${node.exposed ? " exposed" : ""}`, style: space.style, "data-id": node.id,
      transform: `translate(${node.x} ${node.y})`, tabindex: -1, role: "button", "aria-label": label,
    },
    svg("title", {}, label),
    svg("rect", { class: "ring", x: -4, y: -4, width: width + 8, height: node.height + 8, rx: 12 }),
    svg("rect", { class: "card", width, height: node.height, rx: 9 }),
    svg("rect", { class: "head", width, height: head }),
    node.rows.length && [
      svg("rect", { class: "sheet", x: 1.5, y: head, width: width - 3, height: node.height - head - 1.5, rx: 7.5 }),
      svg("path", { class: "divider", d: isRoot ? "" : `M0 ${head}h${width}` }),
    ],
    svg("rect", { class: "badge", x: 10, y: 11, width: 26, height: 26, rx: 7 }),
    svg("text", { class: "initials", x: 23, y: 28 }, space.initials),
    svg("text", { class: "name", x: 44, y: 21 }, shortened(node.technical_name, width - 52, "600 13px")),
    svg("text", { class: "about", x: 44, y: 37 }, shortened(aboutNode(node), width - 52, "11px")),
    inLines(node.technical_name, width - 12, "600 19px").map((line, index, { length }) =>
      svg("text", { class: "large", x: width / 2, y: 31 + (index - (length - 1) / 2) * 20 }, line)),
    node.exposed && svg("text", { class: "mark", x: 4, y: -6 }, "● exposed"),
    flag && svg("text", { class: "flag", x: width - 4, y: -5 }, `▲ ${flag}`),
    [...node.rowElements.values()]);
}

// Edges that would be drawn on top of each other become one link.
function linksOf(edges, nodes) {
  const links = new Map();
  for (const edge of edges) {
    const key = JSON.stringify([edge.referenced, edge.referenced_column, edge.dependent, edge.dependent_column]);
    if (!links.has(key)) {
      links.set(key, {
        from: nodes.get(edge.referenced), fromColumn: edge.referenced_column,
        to: nodes.get(edge.dependent), toColumn: edge.dependent_column, via: edge.via, edges: [],
      });
    }
    edge.link = links.get(key);
    edge.link.edges.push(edge);
  }
  return [...links.values()];
}

// Boxes are equally wide, so a link that bends only between columns touches none of them.
function pathOf({ from, fromColumn, to, toColumn, via }, box) {
  const { width } = box;
  let y = levelOf(from, fromColumn, box);
  const end = levelOf(to, toColumn, box);
  if (from.x === to.x) {
    const side = from.x + width;
    const spread = y === end ? 10 : 0;
    return `M${side} ${y - spread}C${side + 50} ${y - spread} ${side + 50} ${end + spread} ${side} ${end + spread}`;
  }
  const forward = from.x < to.x;
  const [enter, leave] = forward ? [0, width] : [width, 0];
  // The two directions of a cycle would hide each other.
  const shift = forward ? 0 : 7;
  let x = from.x + leave;
  let path = `M${x} ${(y += shift)}`;
  const bendTo = (nextX, nextY) => {
    path += `C${(x + nextX) / 2} ${y} ${(x + nextX) / 2} ${nextY} ${nextX} ${nextY}`;
  };
  for (const [left, level] of forward ? via : via.toReversed()) {
    bendTo(left + enter, level);
    [x, y] = [left + leave, level];
    path += `H${x}`;
  }
  bendTo(to.x + enter + (forward ? -9 : 9), end + shift);
  return `${path}H${to.x + enter}`;
}

const kindsOf = (link) => [...new Set(link.edges.map((edge) => spoken(edge.kind)))].join(", ");
const endName = (node, column) => node.technical_name + (column ? `.${column}` : "");
const linkName = (link) => `${endName(link.from, link.fromColumn)} → ${endName(link.to, link.toColumn)}`;

function drawLink(link, box) {
  const d = pathOf(link, box);
  const strokes = link.edges.map((edge) => strokeOf(edge.kind));
  return svg("g", { class: `link ${strokes.includes("solid") ? "solid" : strokes[0]}` },
    svg("title", {}, `${linkName(link)} (${kindsOf(link)})`),
    svg("path", { class: "reach", d }),
    svg("path", { class: "line", d }));
}

function drawLegend(scene, spaces, onSpace) {
  const kinds = Map.groupBy(new Set(scene.edges.map((edge) => edge.kind)), strokeOf);
  refill($("#legend"),
    [...spaces].map(([id, space]) =>
      html("button", { class: "spaced", style: space.style, "aria-pressed": false, click: (event) => onSpace(id, event.currentTarget) },
        html("b", {}, space.initials), space.name)),
    scene.nodes.some((node) => node.exposed) && html("span", { class: "exposure" }, "● exposed"),
    [...kinds].map(([stroke, names]) =>
      html("span", { class: `soft ${stroke}` },
        svg("svg", { width: 28, height: 8 }, svg("path", { class: "line", d: "M1 4h26" })), names.map(spoken).join(", "))),
    html("span", { class: "soft flow" }, "Data flows →"));
}
