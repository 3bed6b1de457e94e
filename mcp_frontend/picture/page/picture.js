// The drawn scene, and what choosing, searching and the keyboard do to it.

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

const picture = {
  scene: null,
  nodes: new Map(),
  links: [],
  matches: [],
  matchAt: -1,
  current: null,
  describe: null,

  show(scene, describe, page) {
    Object.assign(this, { scene, describe, nodes: new Map(scene.nodes.map((node) => [node.id, node])) });
    const spaces = spacesOf(scene.nodes);
    for (const node of scene.nodes) {
      Object.assign(node, { width: scene.box.width, sources: [], users: [] });
      const gap = scene.gaps.find(({ subject }) => subject === node.id);
      node.element = filled(drawNode(node, spaces.get(node.space), scene.box, node === scene.nodes[0], gap), {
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
    camera.survey(scene.nodes, spaces);
    camera.open(this.current);
  },

  light(elements, chosen) {
    for (const old of document.querySelectorAll(".lit, .chosen, .match")) old.classList.remove("lit", "chosen", "match");
    for (const button of document.querySelectorAll("#legend button")) button.ariaPressed = false;
    for (const element of elements ?? []) element?.classList.add("lit");
    chosen?.classList.add("chosen");
    $("#canvas").classList.toggle("narrowed", Boolean(elements));
  },

  partsOf: ({ element, from, fromColumn, to, toColumn }) =>
    [element, from.element, to.element, from.rowElements.get(fromColumn), to.rowElements.get(toColumn)],

  // Everything that feeds the node or column, and everything that it feeds.
  linksThrough(start, startColumn) {
    const walk = (side, near, far) => {
      const seen = new Set();
      const waiting = [[start, startColumn]];
      for (const [node, column] of waiting) {
        for (const link of node[side]) {
          const own = link[`${near}Column`];
          if (seen.has(link) || (column && own && own !== column)) continue;
          seen.add(link);
          waiting.push([link[far], link[`${far}Column`]]);
        }
      }
      return [...seen];
    };
    return [...walk("sources", "to", "from"), ...walk("users", "from", "to")];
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
    const path = this.linksThrough(node, column).flatMap(this.partsOf);
    this.light([node.element, node.rowElements.get(column), ...path], node.element);
    this.openPanel(nodeDetails(node, column, this));
    this.visit(node);
  },

  chooseLink(link, click) {
    this.light(this.partsOf(link), link.element);
    this.openPanel(linkDetails(link, this));
    // The panel may have opened over the place that was clicked.
    const { right, bottom } = camera.stage();
    if (!click || click.clientX > right || click.clientY > bottom) for (const end of [link.from, link.to]) camera.reveal(end);
  },

  chooseSpace(space, button) {
    const pressed = button.ariaPressed !== "true";
    this.light(pressed ? this.scene.nodes.filter((node) => node.space === space).map((node) => node.element) : null);
    button.ariaPressed = pressed;
  },

  clear(refocus) {
    $("#details").hidden = true;
    $("#search").value = "";
    this.search();
    if (refocus) this.current.element.focus({ preventScroll: true });
  },

  // One node at a time is a tab stop, so Tab leaves the picture in one step.
  visit(node) {
    this.current.element.tabIndex = -1;
    node.element.tabIndex = 0;
    this.current = node;
    camera.reveal(node);
  },

  search() {
    const wanted = folded($("#search").value.trim());
    const has = (text) => folded(text ?? "").includes(wanted);
    const columnsOf = (node) => [...node.rows, ...(node.account?.columns ?? []).map((column) => column.name)];
    const named = this.scene.nodes.filter((node) => has(node.id) || has(node.account?.business_name));
    this.matches = wanted ? [...new Set([...named, ...this.scene.nodes.filter((node) => columnsOf(node).some(has))])] : [];
    this.matchAt = -1;
    const parts = (node) => [node.element, ...node.rows.filter(has).map((name) => node.rowElements.get(name))];
    this.light(wanted ? this.matches.flatMap(parts) : null);
    for (const node of this.matches) node.element.classList.add("match");
    $("#matches").value = wanted ? `${this.matches.length} found` : "";
    if (this.matches.length) this.visit(this.matches[0]);
  },

  nextMatch(step) {
    const count = this.matches.length;
    if (!count) return;
    this.matchAt = (Math.max(this.matchAt, step < 0 ? 0 : -1) + step + count) % count;
    $("#matches").value = `${this.matchAt + 1} of ${count}`;
    this.chooseNode(this.matches[this.matchAt]);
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

$("#search").addEventListener("input", () => picture.scene && picture.search());
$("#search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") picture.nextMatch(event.shiftKey ? -1 : 1);
});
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
