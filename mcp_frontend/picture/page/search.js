// The search box: objects, columns, `TABLE.COLUMN`, and the flows that carry a link.

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

const search = {
  // Each is a link, or a node with the rows that match.
  matches: [],
  at: -1,

  find(wanted) {
    const has = (text) => folded(text ?? "").includes(wanted);
    // SAP writes a table's field with a hyphen, too.
    const [, table, field] = wanted.match(/^(.+)[.-]([^.-]+)$/) ?? [];
    const inTable = (node) => Boolean(table) && folded(node.id).endsWith(table);
    const hasColumn = (node) => (name) => has(name) || (inTable(node) && folded(name).startsWith(field));
    const knownColumns = (node) => [...node.rows, ...(node.account?.columns ?? []).map((column) => column.name)];
    const { nodes } = picture.scene;
    const named = nodes.filter((node) => has(node.id) || has(node.account?.business_name));
    const byColumn = nodes.filter((node) => knownColumns(node).some(hasColumn(node)));
    // Where a table's columns are not known, the table is the best answer.
    const byTable = nodes.filter((node) => inTable(node) && !knownColumns(node).length);
    return [
      ...[...new Set([...named, ...byColumn, ...byTable])].map((node) => ({ node, rows: node.rows.filter(hasColumn(node)) })),
      ...picture.links.filter((link) => link.edges.some((edge) => edge.flow && has(edge.flow))).map((link) => ({ link })),
    ];
  },

  run() {
    const wanted = folded($("#search").value.trim());
    this.matches = wanted ? this.find(wanted) : [];
    this.at = -1;
    const partsOf = ({ link, node, rows }) =>
      (link ? picture.partsOf(link) : [node.element, ...rows.map((name) => node.rowElements.get(name))]);
    picture.light(wanted ? this.matches.flatMap(partsOf) : null);
    for (const { node } of this.matches) node?.element.classList.add("match");
    $("#matches").value = wanted ? `${this.matches.length} found` : "";
    const [first] = this.matches;
    if (first?.link) picture.visit(first.link.to, first.link.toColumn);
    else if (first) picture.visit(first.node, first.rows[0]);
  },

  next(step) {
    const count = this.matches.length;
    if (!count) return;
    this.at = (Math.max(this.at, step < 0 ? 0 : -1) + step + count) % count;
    $("#matches").value = `${this.at + 1} of ${count}`;
    const { link, node, rows } = this.matches[this.at];
    if (link) picture.chooseLink(link);
    else picture.chooseNode(node, rows.length === 1 ? rows[0] : undefined);
  },
};

$("#search").addEventListener("input", () => picture.scene && search.run());
$("#search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") search.next(event.shiftKey ? -1 : 1);
});
