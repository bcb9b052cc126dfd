// The state of the view. The URL's fragment holds all of it, so Back, reload and links restore it.

const TABS = ["graph", "forest", "heat-map", "table"];
const MAX_CHOICES_IN_URL = 500;
let view = null;

function parseView(fragment) {
  const parameters = new URLSearchParams(fragment);
  const parseIndex = (name, count, fallback) => {
    const index = Number.parseInt(parameters.get(name));
    return index >= 0 && index < count ? index : fallback;
  };
  const parsePolicy = (name) => policyByIndex.get(parseIndex(name, Infinity)) ?? null;
  const policy = parsePolicy("policy");
  const filters = [...parameters].filter(([name]) => name.startsWith("filter-"));
  return {
    tab: TABS.includes(parameters.get("view")) ? parameters.get("view") : "graph",
    policy,
    other: policy && parsePolicy("compare"),
    x: parseIndex("x", data.objectives.length, data.frontAxes[0]),
    y: parseIndex("y", data.objectives.length, data.frontAxes[1]),
    state: parseIndex("state", data.states.names.length, null),
    query: parameters.get("find") ?? "",
    choices: parameters.get("run")?.split(".").map(Number) ?? [],
    heatX: parameters.get("heat-x"),
    heatY: parameters.get("heat-y"),
    filters: Object.fromEntries(filters.map(([name, level]) => [name.slice("filter-".length), level])),
  };
}

function formatView() {
  const fields = [
    ["view", view.tab],
    ["policy", view.policy?.index],
    ["compare", view.other?.index],
    ["x", view.x],
    ["y", view.y],
    ["state", view.state],
    ["find", view.query],
    ["heat-x", view.heatX],
    ["heat-y", view.heatY],
    ...Object.entries(view.filters).map(([id, level]) => [`filter-${id}`, level]),
    ["run", view.choices.slice(0, MAX_CHOICES_IN_URL).join(".")],
  ];
  return new URLSearchParams(fields.filter(([, value]) => (value ?? "") !== "")).toString();
}

/** Applies `fields` to the view. With `replace`, Back skips the change. */
function navigate(fields, { replace = false } = {}) {
  view = { ...view, ...fields };
  history[replace ? "replaceState" : "pushState"](null, "", `#${formatView()}`);
  render(new Set(Object.keys(fields)));
}

function restoreView() {
  view = parseView(location.hash.slice(1));
  const changes = new Set(Object.keys(view));
  if (!view.query) changes.delete("query");
  // A state that was opened earlier must not take the zoom away from the policy.
  if (view.policy) changes.delete("state");
  render(changes);
}

function selectPolicy(policy) {
  navigate({ policy, other: policy && policy !== view.other ? view.other : null, choices: [] });
}

function renderControls() {
  getElement("policy").value = view.policy?.index ?? "";
  getElement("other").value = view.other?.index ?? "";
  getElement("other").disabled = !view.policy;
  getElement("x-axis").value = view.x;
  getElement("y-axis").value = view.y;
  if (getElement("search").value.trim() !== view.query) getElement("search").value = view.query;
  for (const tab of TABS) {
    getElement(tab).hidden = tab !== view.tab;
    document.querySelector(`[data-view="${tab}"]`).ariaPressed = tab === view.tab;
  }
  getElement("zoom").hidden = !getViewport();
}

const getViewport = () => ({ graph: graphViewport, forest: forestViewport })[view.tab];

function renderTab(run, matches, changes) {
  if (view.tab === "graph") return renderGraph(run, matches, changes);
  if (view.tab === "forest") return renderForest(run, changes);
  const hasVisits = view.policy && listSelectedPolicies().every((policy) => policy.visits);
  for (const child of getElement(view.tab).children) child.toggleAttribute("hidden", !hasVisits);
  if (!hasVisits) {
    return { warnings: [view.policy ? "The page holds only the value of this policy." : "Choose a policy."], notes: [] };
  }
  if (view.tab === "heat-map") return { warnings: [], notes: renderHeatMap(run) };
  // Rebuilding the table would lose its scroll position and the keyboard focus.
  const isStale = ["tab", "policy", "other"].some((name) => changes.has(name));
  return isStale ? { warnings: [], notes: renderPolicyTable() } : null;
}

function renderNotes({ warnings, notes }) {
  const footer = getElement("notes");
  footer.replaceChildren();
  for (const warning of warnings) appendElement(footer, "div", warning, { class: "warning" });
  for (const note of notes) appendElement(footer, "div", note);
}

/** Updates the page. `changes` holds the names of the fields of `view` that were assigned. */
function render(changes) {
  const run = replayRun();
  const matches = findStates(view.query);
  renderControls();
  if (changes.has("x") || changes.has("y")) renderFrontPlot();
  markFrontPoints();
  if (["policy", "other", "choices"].some((name) => changes.has(name))) renderRun(run);
  if (["policy", "other", "query"].some((name) => changes.has(name))) renderMatches(matches);
  renderStateEntries(run);
  const caption = renderTab(run, matches, changes);
  if (caption) renderNotes(caption);
}

function bindControls() {
  const policyOptions = data.policies.map((policy) => [policy.index, `#${policy.index} ${policy.summary}`]);
  const getPolicy = (select) => policyByIndex.get(Number.parseInt(select.value)) ?? null;
  const listen = (id, type, listener) => getElement(id).addEventListener(type, listener);
  appendOptions(getElement("policy"), [["", "All policies"], ...policyOptions]);
  appendOptions(getElement("other"), [["", "None"], ...policyOptions]);
  listen("policy", "change", ({ target }) => selectPolicy(getPolicy(target)));
  listen("other", "change", ({ target }) => navigate({ other: getPolicy(target) }));
  for (const axis of ["x", "y"]) {
    appendOptions(getElement(`${axis}-axis`), data.objectives.entries());
    listen(`${axis}-axis`, "change", ({ target }) => navigate({ [axis]: Number(target.value) }));
  }
  for (const button of document.querySelectorAll("[data-view]")) {
    button.addEventListener("click", () => navigate({ tab: button.dataset.view }));
  }
  listen("restart", "click", () => navigate({ choices: [] }, { replace: true }));
  listen("back", "click", undoStep);
  listen("step", "click", takeRandomStep);
  listen("search", "input", ({ target }) => {
    const query = target.value.trim();
    navigate({ query, state: findStates(query)[0] ?? null }, { replace: view.query !== "" });
  });
  listen("zoom-in", "click", () => getViewport().zoom(1.5));
  listen("zoom-out", "click", () => getViewport().zoom(1 / 1.5));
  listen("fit", "click", () => getViewport().fit());
  window.addEventListener("popstate", restoreView);
  window.addEventListener("pageshow", renderControls);
  window.addEventListener("resize", () => view.tab === "heat-map" && render(new Set()));
}

bindControls();
restoreView();
