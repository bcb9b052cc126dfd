// DOM and formatting helpers. The user's text reaches the page only as textContent, never as markup.

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const policyByIndex = new Map(data.policies.map((policy) => [policy.index, policy]));
const PAGE_SIZE = 100;

function appendElement(parent, tag, text = "", attributes = {}) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  child.textContent = text;
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return parent.appendChild(child);
}

function appendButton(parent, text, onClick) {
  const button = appendElement(parent, "button", text);
  button.addEventListener("click", onClick);
  return button;
}

function appendOptions(select, options) {
  for (const [value, text] of options) appendElement(select, "option", text, { value });
}

/** Appends a row. `columnClasses` holds the CSS class of each cell. */
function appendRow(table, cells, columnClasses, tag = "td") {
  const row = appendElement(table, "tr");
  cells.forEach((cell, column) => appendElement(row, tag, cell, { class: columnClasses[column] }));
  return row;
}

/** Appends `items` a page at a time, each followed by a button that loads the next page. */
function appendPaged(parent, items, appendItem, offset = 0) {
  const end = offset + PAGE_SIZE;
  const elements = items.slice(offset, end).map(appendItem);
  if (offset > 0) findFocusable(elements[0])?.focus();
  if (end >= items.length) return;
  const holder = appendElement(parent, parent.tagName === "TABLE" ? "tr" : "div");
  const cell = parent.tagName === "TABLE" ? appendElement(holder, "td", "", { colspan: 9 }) : holder;
  appendButton(cell, `Show more (${formatInteger(items.length - end)} left)`, () => {
    holder.remove();
    appendPaged(parent, items, appendItem, end);
  });
}

function findFocusable(element) {
  return element.matches("button") ? element : element.querySelector("button");
}

/** Gives `className` to `elements`, and to no other descendant of `root`. */
function setClassOn(root, className, elements) {
  for (const element of root.querySelectorAll(`.${className}`)) element.classList.remove(className);
  for (const element of elements) element?.classList.add(className);
}

/** Makes SVG `elements` act as buttons that share one tab stop, and move by the arrow keys. */
function enableKeyboard(elements, onActivate) {
  const offsetByKey = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
  let tabStop = elements[0];
  elements.forEach((element, index) => {
    element.setAttribute("role", "button");
    element.setAttribute("tabindex", index === 0 ? 0 : -1);
    element.addEventListener("focus", () => {
      tabStop.setAttribute("tabindex", -1);
      tabStop = element;
      tabStop.setAttribute("tabindex", 0);
    });
    element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" || event.key === " ") onActivate(index);
      else if (event.key in offsetByKey) {
        elements.at((index + offsetByKey[event.key]) % elements.length).focus();
      } else return;
      event.preventDefault();
    });
  });
}

/** JSON has no infinity, so the page's data holds null for it. */
const formatNumber = (value, digitCount = 5) =>
  value === null ? "∞" : String(Number(value.toPrecision(digitCount)));
const formatInteger = (value) => value.toLocaleString("en");
const formatVector = (values) => `(${values.map((value) => formatNumber(value, 4)).join(", ")})`;
const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatInteger(count)} ${count === 1 ? singular : plural}`;
const getStateName = (state) => data.states.names[state];

/** `margin` is a 95% half-width: 0 for an exact probability, and null if it is unknown. */
function formatProbability(probability, margin) {
  const percentage = 100 * probability;
  if (margin === 0) return `${formatNumber(percentage, 4)}%`;
  if (margin === null) return `about ${formatNumber(percentage, 2)}%`;
  const decimalCount = Math.min(Math.max(0, -Math.floor(Math.log10(100 * margin))), 6);
  return `${percentage.toFixed(decimalCount)}% ± ${(100 * margin).toFixed(decimalCount)}%`;
}
