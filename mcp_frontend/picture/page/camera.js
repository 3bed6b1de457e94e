// Pan, zoom and the overview map.

const READABLE = 0.62;
const NAMES_READABLE = 0.48;
const TOO_FAR_FOR_DETAIL = 0.58;
const TOO_FAR_FOR_NAMES = 0.36;
const MARGIN = 28;

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

function boundsOf(nodes) {
  const [x, y] = [Math.min(...nodes.map((node) => node.x)), Math.min(...nodes.map((node) => node.y))];
  const right = Math.max(...nodes.map((node) => node.x + node.width));
  return { x, y, width: right - x, height: Math.max(...nodes.map((node) => node.y + node.height)) - y };
}

const camera = {
  x: 0, y: 0, scale: 1,
  bounds: { x: 0, y: 0, width: 1, height: 1 },
  dragged: false,
  // Until the user moves it, the camera repeats its last framing when the stage changes size.
  framing: null,

  stage: () => $("#stage").getBoundingClientRect(),

  fitting(bounds = this.bounds) {
    const { width, height } = this.stage();
    const scale = Math.min((width - 2 * MARGIN) / bounds.width, (height - 2 * MARGIN) / bounds.height);
    return Math.max(0.002, Math.min(1.15, scale));
  },

  move(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale, framing: null });
    const { width, height } = this.stage();
    const shown = { x: -x / scale, y: -y / scale, width: width / scale, height: height / scale };
    const all = this.bounds;
    $("#world").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    $("#canvas").classList.toggle("distant", scale < TOO_FAR_FOR_DETAIL);
    $("#canvas").classList.toggle("far", scale < TOO_FAR_FOR_NAMES);
    filled($("#window"), shown, []);
    $("#map").toggleAttribute("hidden", shown.x <= all.x && shown.y <= all.y &&
      shown.x + shown.width >= all.x + all.width && shown.y + shown.height >= all.y + all.height);
    groups.place();
  },

  centre(x, y, scale = this.scale) {
    const { width, height } = this.stage();
    this.move(width / 2 - x * scale, height / 2 - y * scale, scale);
  },

  // As near to the point as it can get without showing emptiness beyond the picture's edge.
  approach(x, y, scale) {
    const { width, height } = this.stage();
    const within = (wanted, start, length, room) => {
      const half = Math.min(length, (room - 2 * MARGIN) / scale) / 2;
      return Math.max(start + half, Math.min(start + length - half, wanted));
    };
    const all = this.bounds;
    this.centre(within(x, all.x, all.width, width), within(y, all.y, all.height, height), scale);
  },

  fit() {
    this.approach(0, 0, this.fitting());
    this.framing = () => this.fit();
  },

  // Everything if that can be read or nothing is the root, and otherwise the root's surroundings.
  open(root) {
    const scale = this.fitting();
    const needed = picture.scene.nodes.some((node) => node.rows.length) ? READABLE : NAMES_READABLE;
    if (root && scale < needed) this.approach(root.x + root.width / 2, root.y + 24, 0.75);
    else this.fit();
    this.framing = () => this.open(root);
  },

  // All of these boxes, as large as the stage allows.
  frame(nodes) {
    const bounds = boundsOf(nodes);
    this.centre(bounds.x + bounds.width / 2, bounds.y + bounds.height / 2, Math.min(1, this.fitting(bounds)));
  },

  // The box's head or one of its rows, readable and clear of the overview map.
  reveal(node, column) {
    const part = () => (node.rowElements.get(column) ?? node.element.querySelector(".head")).getBoundingClientRect();
    const isVisible = () => {
      const [box, stage] = [part(), this.stage()];
      const inside = box.left >= stage.left && box.top >= stage.top && box.right <= stage.right && box.bottom <= stage.bottom;
      return this.scale >= READABLE && inside && !overlap(box, $("#map").getBoundingClientRect());
    };
    if (isVisible()) return;
    const [x, y] = [node.x + node.width / 2, levelOf(node, column, picture.scene.box)];
    this.approach(x, y, this.scale >= READABLE ? this.scale : 0.9);
    if (!isVisible()) this.centre(x, y);
  },

  zoom(factor, atX = this.stage().width / 2, atY = this.stage().height / 2) {
    const scale = Math.max(Math.min(this.fitting(), 0.25), Math.min(3, this.scale * factor));
    const ratio = scale / this.scale;
    this.move(atX - (atX - this.x) * ratio, atY - (atY - this.y) * ratio, scale);
  },

  survey(nodes, spaces) {
    const { x, y, width, height } = $("#world").getBBox();
    this.bounds = { x, y, width: width || 1, height: height || 1 };
    const side = (length) => Math.max(56, (150 * length) / Math.max(width, height, 1));
    filled($("#map"), { viewBox: `${x} ${y} ${width} ${height}`, width: side(width), height: side(height) }, []);
    refill($("#map g"), nodes.map(({ x, y, width, height, space }) =>
      svg("rect", { class: "spaced", style: spaces.get(space).style, x, y, width, height })));
  },
};

{
  const pointers = new Map();
  const local = (event) => ({ x: event.clientX - camera.stage().left, y: event.clientY - camera.stage().top });
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

  $("#canvas").addEventListener("pointerdown", (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, local(event));
    camera.dragged = false;
  });
  $("#canvas").addEventListener("pointermove", (event) => {
    const [before, now] = [pointers.get(event.pointerId), local(event)];
    if (!before || !event.buttons || (!camera.dragged && distance(before, now) < 4)) return;
    camera.dragged = true;
    $("#canvas").setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find((point) => point !== now);
    if (other) camera.zoom(distance(now, other) / (distance(before, other) || 1), other.x, other.y);
    else camera.move(camera.x + now.x - before.x, camera.y + now.y - before.y);
  });
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, (event) => pointers.delete(event.pointerId));

  $("#canvas").addEventListener("wheel", (event) => {
    // In a chat, the wheel scrolls the conversation until the picture has been clicked.
    if (parent !== window && !document.hasFocus() && !event.ctrlKey) return;
    event.preventDefault();
    const { x, y } = local(event);
    camera.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), x, y);
  }, { passive: false });

  // A click may move the picture and open the panel, so the second of a double click would hit something else.
  const DOUBLE_CLICK_MS = 500;
  let clickedAt = -Infinity;
  addEventListener("click", (event) => {
    if (event.detail < 2) clickedAt = event.target.closest("#canvas, #groups") ? event.timeStamp : -Infinity;
    else if (clickedAt > 0) event.stopPropagation();
  }, { capture: true });

  for (const name of ["pointerdown", "pointermove"]) {
    $("#map").addEventListener(name, (event) => {
      if (event.buttons !== 1 || event.timeStamp - clickedAt < DOUBLE_CLICK_MS) return;
      const point = new DOMPoint(event.clientX, event.clientY).matrixTransform($("#map").getScreenCTM().inverse());
      camera.centre(point.x, point.y);
    });
  }

  $("#zoom-in").addEventListener("click", () => camera.zoom(1.3));
  $("#zoom-out").addEventListener("click", () => camera.zoom(1 / 1.3));
  $("#fit").addEventListener("click", () => camera.fit());
  new ResizeObserver(() => (camera.framing ? camera.framing() : camera.move(camera.x, camera.y))).observe($("#stage"));
}
