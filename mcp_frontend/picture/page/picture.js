// The drawn scene, and what choosing and the keyboard do to it.

const picture = {
  scene: null,
  nodes: new Map(),
  links: [],
  current: null,
  describe: null,

  show(scene, describe, page) {
    Object.assign(this, { scene, describe, nodes: new Map(scene.nodes.map((node) => [node.id, node])) });
    const spaces = spacesOf(scene.nodes);
    for (const node of scene.nodes) {
      Object.assign(node, { width: scene.box.width, sources: [], users: [] });
      const gap = scene.gaps.find(({ subject }) => subject === node.id);
      node.element = filled(drawNode(node, spaces.get(node.space), scene.box, node.id === scene.root, gap), {
        click: (event) => camera.dragged || this.chooseNode(node, event.target.closest(".row")?.dataset.column),
        keydown: (event) => this.onNodeKey(node, event),
      }, []);
    }
    this.links = linksOf(scene.edges, this.nodes);
    for (const link of this.links) {
      link.from.users.push(link);
      link.to.sources.push(link);
      const click = (event) => camera.dragged || this.chooseLink(link, event);
      link.element = filled(drawLink(link, scene.box), { click }, []);
    }
    refill($("#nodes"), scene.nodes.map((node) => node.element));
    refill($("#links"), this.links.map((link) => link.element));
    $("#links").classList.toggle("crowded", this.links.length > 150);
    showHeading(scene);
    showNotices(scene, page);
    drawLegend(scene, spaces, (space, button) => this.chooseSpace(space, button));
    $("#status").hidden = true;
    this.current = scene.nodes[0];
    this.current.element.tabIndex = 0;
    groups.show(scene.nodes, (layer) => this.chooseMany("Layer", layer));
    camera.survey(scene.nodes, spaces);
    const root = this.nodes.get(scene.root);
    if (scene.opens_panel) this.openPanel(nodeDetails(root, root.rows[0], this));
    // Of an impact, what is exposed matters most.
    camera.open(root && (scene.nodes.find((node) => node.exposed && node !== root) ?? root));
  },

  // What is `lesser` is lit too, but faintly.
  light(elements, chosen, lesser = []) {
    for (const old of document.querySelectorAll(".lit, .chosen")) old.classList.remove("lit", "lesser", "chosen", "match");
    for (const element of lesser) element.classList.add("lesser");
    for (const button of document.querySelectorAll("#legend button")) button.ariaPressed = false;
    for (const element of elements ?? []) element?.classList.add("lit");
    chosen?.classList.add("chosen");
    $("#canvas").classList.toggle("narrowed", Boolean(elements));
  },

  partsOf: ({ element, from, fromColumn, to, toColumn }) =>
    [element, from.element, to.element, from.rowElements.get(fromColumn), to.rowElements.get(toColumn)],

  startsOf: (node, column) => node.row_starts[node.rows.indexOf(column)] ?? node.starts,

  // The scene says where a walk goes on from each place; see highlights.py.
  linksFrom(starts, onlyKind) {
    const places = new Set(starts);
    const links = new Set();
    for (const place of places) {
      for (const [number, onward] of this.scene.places[place]) {
        const edge = this.scene.edges[number];
        if (onlyKind && edge.kind !== onlyKind) continue;
        links.add(edge.link);
        for (const next of onward) places.add(next);
      }
    }
    return [...links];
  },

  openPanel(content) {
    const panel = $("#details");
    const hadFocus = panel.contains(document.activeElement);
    refill(panel, html("button", { class: "close", "aria-label": "Close", click: () => this.clear(true) }, "×"), content);
    panel.hidden = false;
    panel.scrollTop = 0;
    if (hadFocus) panel.focus();
    camera.framing = null; // What was clicked should stay under the pointer.
  },

  chooseNode(node, column) {
    const starts = this.startsOf(node, column);
    const own = [node.element, node.rowElements.get(column)];
    const path = this.linksFrom(starts).flatMap(this.partsOf);
    // A column's value path stands out from what only decides its rows.
    const ofValue = new Set([...own, ...this.linksFrom(starts, "value").flatMap(this.partsOf)]);
    const lesser = column && node.row_starts.length ? path.filter((part) => part && !ofValue.has(part)) : [];
    this.light([...own, ...path], node.element, lesser);
    this.openPanel(nodeDetails(node, column, this));
    this.visit(node, column);
  },

  chooseLink(link, click) {
    this.light(this.partsOf(link), link.element);
    this.openPanel(linkDetails(link, this));
    // The panel may have opened over the place that was clicked.
    const { right, bottom } = camera.stage();
    if (!click || click.clientX > right || click.clientY > bottom) {
      camera.reveal(link.from, link.fromColumn);
      camera.reveal(link.to, link.toColumn);
    }
  },

  chooseMany(title, nodes) {
    this.light(nodes.map((node) => node.element));
    this.openPanel(listDetails(title, nodes, this));
    camera.frame(nodes);
  },

  chooseSpace(space, button) {
    const pressed = button.ariaPressed !== "true";
    if (pressed) this.chooseMany(space ?? "Outside the tenant", this.scene.nodes.filter((node) => node.space === space));
    else this.clear();
    button.ariaPressed = pressed;
  },

  clear(refocus) {
    $("#details").hidden = true;
    $("#search").value = "";
    search.run();
    if (refocus) this.current.element.focus({ preventScroll: true });
  },

  // One node at a time is a tab stop, so Tab leaves the picture in one step.
  visit(node, column) {
    this.current.element.tabIndex = -1;
    node.element.tabIndex = 0;
    this.current = node;
    camera.reveal(node, column);
  },

  onNodeKey(node, event) {
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    const inColumn = (sign) => this.scene.nodes.filter((other) => other.x === node.x && (other.y - node.y) * sign > 0);
    const candidates = {
      ArrowLeft: node.sources.map((link) => link.from), ArrowRight: node.users.map((link) => link.to),
      ArrowUp: inColumn(-1), ArrowDown: inColumn(1),
    }[event.key];
    if (candidates) {
      const away = (other) => Math.hypot(other.x - node.x, other.y - node.y);
      const [next = node] = candidates.filter((other) => other !== node).sort((a, b) => away(a) - away(b));
      this.visit(next);
      next.element.focus({ preventScroll: true });
    } else if (event.key === "Enter" || event.key === " ") {
      this.chooseNode(node);
      $("#details").focus();
    } else return;
    event.preventDefault();
  },
};

$("#canvas").addEventListener("click", (event) => {
  if (picture.scene && event.target === event.currentTarget && !camera.dragged) picture.clear();
});
$("#theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
});
addEventListener("keydown", (event) => {
  if (!picture.scene || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === $("#search") && event.key !== "Escape") return;
  const pan = (x, y) => event.shiftKey && (() => camera.move(camera.x + x, camera.y + y));
  const action = {
    Escape: () => picture.clear(true), "/": () => $("#search").focus(), 0: () => camera.fit(),
    "+": () => camera.zoom(1.3), "=": () => camera.zoom(1.3), "-": () => camera.zoom(1 / 1.3),
    ArrowLeft: pan(80, 0), ArrowRight: pan(-80, 0), ArrowUp: pan(0, 80), ArrowDown: pan(0, -80),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
