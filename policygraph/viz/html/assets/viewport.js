// Panning and zooming of an SVG picture, by mouse, touch and keyboard focus.

const MIN_READABLE_SCALE = 0.95;
const MAX_FITTED_SCALE = 1.5;
const MAX_SCALE = 8;
const CLICK_TOLERANCE_PIXELS = 5;

class Viewport {
  #container;
  #bounds;
  #center;
  #scale = 1;
  #pointers = new Map();
  #dragDistance = 0;
  /** Repeats the last automatic zoom after a resize, until the user pans or zooms. */
  #repeatZoom = null;

  constructor(container) {
    this.#container = container;
    container.addEventListener("pointerdown", (event) => {
      this.#pointers.set(event.pointerId, event);
      if (this.#pointers.size === 1) this.#dragDistance = 0;
    });
    window.addEventListener("pointermove", (event) => this.#movePointer(event));
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
    container.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(1.0015 ** -event.deltaY, event);
    }, { passive: false });
    container.addEventListener("focusin", (event) => this.reveal(event.target));
    new ResizeObserver(() => {
      if (!container.clientWidth) return;
      this.#apply();
      this.#repeatZoom?.();
    }).observe(container);
  }

  /** Whether the pointer moved too far since it went down for this to be a click. */
  get wasDragged() {
    return this.#dragDistance > CLICK_TOLERANCE_PIXELS;
  }

  get isReadable() {
    return this.#scale >= MIN_READABLE_SCALE;
  }

  /** Replaces the picture by a copy of the content of `template`. */
  mount(template) {
    this.#container.replaceChildren(template.content.cloneNode(true));
    this.svg = this.#container.querySelector("svg");
    // Graphviz titles each shape with its synthetic id, which a browser would show as a tooltip.
    for (const title of this.svg.querySelectorAll("title")) title.remove();
    const { x, y, width, height } = this.svg.viewBox.baseVal;
    this.#bounds = new DOMRect(x, y, width, height);
    this.fit();
  }

  findElement(id) {
    return id ? this.svg.getElementById(id) : null;
  }

  fit() {
    this.#repeatZoom = () => this.fit();
    this.#show(this.#bounds, this.#computeFittedScale(this.#bounds));
  }

  /** Zooms to `elements` if they fit at a readable size, and otherwise to `primary` alone. */
  zoomTo(elements, primary = elements[0]) {
    this.#repeatZoom = () => this.zoomTo(elements, primary);
    const region = this.#measure(elements);
    const scale = 0.9 * this.#computeFittedScale(region);
    if (scale >= MIN_READABLE_SCALE) return this.#show(region, scale);
    // Keep as much of the region on screen as possible, without losing `primary`.
    const anchor = this.#measure([primary]);
    const { width, height } = this.#container.getBoundingClientRect();
    const clampOffset = (offset, viewSize, anchorSize) => {
      const limit = Math.max((viewSize / MIN_READABLE_SCALE - anchorSize) / 2 - 60, 0);
      return Math.min(Math.max(offset, -limit), limit);
    };
    const [anchorCenter, regionCenter] = [anchor, region].map(getCenter);
    anchor.x += clampOffset(regionCenter.x - anchorCenter.x, width, anchor.width);
    anchor.y += clampOffset(regionCenter.y - anchorCenter.y, height, anchor.height);
    this.#show(anchor, MIN_READABLE_SCALE);
  }

  /** Pans to `element` if it is not wholly on screen. */
  reveal(element) {
    if (!element || !this.svg?.contains(element)) return;
    const box = element.getBoundingClientRect();
    const frame = this.#container.getBoundingClientRect();
    const isInside = box.left >= frame.left && box.right <= frame.right
      && box.top >= frame.top && box.bottom <= frame.bottom;
    if (isInside) return;
    this.#repeatZoom = () => this.reveal(element);
    this.#show(this.#measure([element]), this.#scale);
  }

  /** Multiplies the scale by `factor`, about a point with clientX and clientY or the center. */
  zoom(factor, clientPoint) {
    this.#repeatZoom = null;
    const minScale = this.#computeFittedScale(this.#bounds) / 3;
    const scale = Math.min(Math.max(this.#scale * factor, minScale), MAX_SCALE);
    const fixed = clientPoint ? this.#toPicture(clientPoint.clientX, clientPoint.clientY) : this.#center;
    const ratio = this.#scale / scale;
    this.#center = {
      x: fixed.x + (this.#center.x - fixed.x) * ratio,
      y: fixed.y + (this.#center.y - fixed.y) * ratio,
    };
    this.#scale = scale;
    this.#apply();
  }

  #movePointer(event) {
    if (!this.#pointers.has(event.pointerId)) return;
    this.#repeatZoom = null;
    const before = summarizePointers(this.#pointers);
    this.#pointers.set(event.pointerId, event);
    const after = summarizePointers(this.#pointers);
    const deltaX = after.clientX - before.clientX;
    const deltaY = after.clientY - before.clientY;
    this.#dragDistance += Math.hypot(deltaX, deltaY) + Math.abs(after.spread - before.spread);
    this.#center = { x: this.#center.x - deltaX / this.#scale, y: this.#center.y - deltaY / this.#scale };
    this.#apply();
    if (before.spread > 0) this.zoom(after.spread / before.spread, after);
  }

  #computeFittedScale(region) {
    const { width, height } = this.#container.getBoundingClientRect();
    return Math.min(width / region.width, height / region.height, MAX_FITTED_SCALE) || 1;
  }

  #toPicture(clientX, clientY) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  #measure(elements) {
    const boxes = elements.map((element) => element.getBoundingClientRect());
    const getMin = (side) => Math.min(...boxes.map((box) => box[side]));
    const getMax = (side) => Math.max(...boxes.map((box) => box[side]));
    const low = this.#toPicture(getMin("left"), getMin("top"));
    const high = this.#toPicture(getMax("right"), getMax("bottom"));
    return new DOMRect(low.x, low.y, high.x - low.x, high.y - low.y);
  }

  #show(region, scale) {
    this.#center = getCenter(region);
    this.#scale = scale;
    this.#apply();
  }

  #apply() {
    const frame = this.#container.getBoundingClientRect();
    if (!this.svg || !frame.width || !frame.height) return;
    const width = frame.width / this.#scale;
    const height = frame.height / this.#scale;
    const corner = `${this.#center.x - width / 2} ${this.#center.y - height / 2}`;
    this.svg.setAttribute("viewBox", `${corner} ${width} ${height}`);
  }
}

function getCenter(region) {
  return { x: region.x + region.width / 2, y: region.y + region.height / 2 };
}

/** Returns the midpoint of the first two pointers, and the distance between them. */
function summarizePointers(pointers) {
  const [first, second = first] = pointers.values();
  return {
    clientX: (first.clientX + second.clientX) / 2,
    clientY: (first.clientY + second.clientY) / 2,
    spread: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY),
  };
}
