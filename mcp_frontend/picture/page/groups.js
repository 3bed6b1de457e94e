// From afar no box can be read, so each layer gets a label of a size that can.

// "A, B, …", the commonest first.
function commonest(names, most) {
  const ranked = [...Map.groupBy(names.filter(Boolean), String)].sort((a, b) => b[1].length - a[1].length);
  return [...ranked.slice(0, most).map(([name]) => name), ...(ranked.length > most ? ["…"] : [])].join(", ");
}

// "2VR_*" for names that begin with the same short codes.
function namePatterns(nodes) {
  const prefixOf = (node) => node.technical_name.match(/^([^\W_]{1,3}[_.]){1,3}/)?.[0] ?? node.id;
  const alike = Map.groupBy(nodes, prefixOf);
  return commonest(nodes.map((node) => (alike.get(prefixOf(node)).length > 1 ? `${prefixOf(node)}*` : node.technical_name)), 2);
}

const groups = {
  all: [],

  show(nodes, onChoice) {
    const members = [...Map.groupBy(nodes, (node) => node.layer).values()].sort((a, b) => b.length - a.length);
    this.all = members.map((layer) => {
      const kinds = new Set(layer.map((node) => (node.space ? typeName(node.object_type) : "outside table")));
      const about = counted(layer.length, (kinds.size === 1 && [...kinds][0]) || "object");
      const label = html("button", { click: () => onChoice(layer), title: commonest(layer.map((node) => node.space), 5) },
        html("b", {}, namePatterns(layer)), layer.length > 1 && soft(about));
      return { layer, label, leader: html("i", {}), bounds: boundsOf(layer) };
    });
    refill($("#groups"), this.all.map(({ label, leader }) => [leader, label]));
    refill($("#bands"), this.all.map(({ bounds: { x, y, width, height } }) =>
      svg("rect", { x: x - 16, y: y - 16, width: width + 32, height: height + 32, rx: 24 })));
  },

  // Each label above or below its layer, as near as the layers and the labels of larger ones allow.
  place() {
    $("#groups").hidden = camera.scale >= TOO_FAR_FOR_NAMES;
    if ($("#groups").hidden) return;
    const stage = camera.stage();
    const layers = this.all.map(({ bounds: { x, y, width, height } }) => ({
      left: camera.x + x * camera.scale, right: camera.x + (x + width) * camera.scale,
      top: camera.y + y * camera.scale, bottom: camera.y + (y + height) * camera.scale,
    }));
    const taken = [];
    this.all.forEach(({ label, leader }, number) => {
      const [width, height, layer] = [label.offsetWidth, label.offsetHeight, layers[number]];
      const x = (layer.left + layer.right) / 2;
      const left = Math.max(2, Math.min(stage.width - width - 2, x - width / 2));
      const at = (top) => ({ left, top, right: left + width + 3, bottom: top + height + 3 });
      const isClear = (others) => (box) => box.top >= 0 && box.bottom <= stage.height && !others.some((other) => overlap(box, other));
      const steps = Array.from({ length: 30 }, (_, step) => 6 + step * 10);
      const free =
        steps.flatMap((away) => [at(layer.top - height - away), at(layer.bottom + away)]).find(isClear([...taken, ...layers])) ??
        steps.map((away) => at(Math.max(0, layer.top) + away)).find(isClear(taken));
      const isShown = Boolean(free) && x >= 0 && x <= stage.width;
      label.style.visibility = leader.style.visibility = isShown ? "" : "hidden";
      if (!isShown) return;
      taken.push(free);
      label.style.translate = `${free.left}px ${free.top}px`;
      const [from, to] = free.top < layer.top ? [free.top, layer.top] : [layer.bottom, free.top];
      Object.assign(leader.style, { translate: `${x}px ${from}px`, height: `${Math.max(0, to - from)}px` });
    });
  },
};
