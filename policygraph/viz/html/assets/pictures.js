// The graph and the segment forest, both laid out by Graphviz.

const graphViewport = new Viewport(getElement("graph"));
const forestViewport = new Viewport(getElement("forest"));
let mountedPicture = null;

const isDrawn = (state) => state in getPicture().nodes;
const findStateNode = (state) => graphViewport.findElement(getPicture().nodes[state]);
const listSelectedPolicies = () => [view.policy, view.other].filter(Boolean);
const isInPicture = (policy, picture) => picture.arrows.some((arrow) => arrow.policies.includes(policy.index));

function getPicture() {
  const { policy, other } = view;
  const [overview] = data.pictures;
  if (!policy?.starts || other) return overview;
  if (policy.picture) return data.pictures[policy.picture];
  policy.defaultPicture ??= isInPicture(policy, overview) ? overview : createRoutePicture(policy);
  return policy.defaultPicture;
}

function mountGraph() {
  mountedPicture = getPicture();
  graphViewport.mount(getElement(mountedPicture.template));
  const states = mountedPicture.stateOrder;
  const nodes = states.map(findStateNode);
  nodes.forEach((node, index) => {
    node.classList.add("state");
    node.ariaLabel = getStateName(states[index]);
    node.addEventListener("click", () => graphViewport.wasDragged || openState(states[index]));
  });
  enableKeyboard(nodes, (index) => openState(states[index]));
}

function renderGraph(run, matches, changes) {
  const picture = getPicture();
  const isNewPicture = picture !== mountedPicture;
  if (isNewPicture) mountGraph();
  const { svg } = graphViewport;
  const selectedIndices = listSelectedPolicies().map((policy) => policy.index);
  const isSelected = (policyIndices) => policyIndices.some((index) => selectedIndices.includes(index));
  const findArrows = (predicate) => picture.arrows.flatMap((arrow, index) =>
    predicate(arrow) ? [graphViewport.findElement(`e${index}`)] : []);
  const findLabels = (predicate) => picture.labels.flatMap((policyIndices, index) =>
    predicate(policyIndices) ? [graphViewport.findElement(`n${index}`)] : []);
  const route = picture.arrows.filter((arrow) => isSelected(arrow.policies));
  const isDimmed = (policyIndices) => route.length > 0 && !isSelected(policyIndices);
  const isNext = (arrow) => run && run.entry !== NO_ENTRY && arrow.source === run.state
    && arrow.action === getEntryAction(run.entry) && arrow.policies.includes(view.policy.index);
  const currentNode = findStateNode(run?.state);
  setClassOn(svg, "dimmed", [...findArrows((arrow) => isDimmed(arrow.policies)), ...findLabels(isDimmed)]);
  setClassOn(svg, "next", findArrows(isNext));
  setClassOn(svg, "current", [currentNode]);
  setClassOn(svg, "match", matches.map(findStateNode));
  setClassOn(svg, "opened", [findStateNode(view.state)]);
  const openedNode = findStateNode(view.state);
  const isNewPolicy = changes.has("policy") || changes.has("other") || changes.has("tab");
  if (openedNode && (changes.has("state") || changes.has("query"))) {
    if (graphViewport.isReadable) graphViewport.reveal(openedNode);
    else graphViewport.zoomTo([openedNode]);
  } else if (isNewPolicy || isNewPicture) {
    const nodes = [...new Set(route.flatMap((arrow) => [arrow.source, arrow.target]))].map(findStateNode);
    if (nodes.length) graphViewport.zoomTo([...nodes, ...findLabels(isSelected)], currentNode ?? nodes[0]);
    else graphViewport.fit();
  } else if (changes.has("choices")) {
    graphViewport.reveal(currentNode);
  }
  const warnings = listSelectedPolicies().filter((policy) => picture === data.pictures[0] && !isInPicture(policy, picture))
    .map((policy) => `#${policy.index} is not in this picture: see the heat map or the table.`);
  if (run && !currentNode && !warnings.length) warnings.push("The current state is not drawn.");
  return { warnings, notes: picture.notes };
}

function renderForest(run, changes) {
  if (!forestViewport.svg) forestViewport.mount(getElement("forest-picture"));
  const { svg } = forestViewport;
  const findBlock = (entry) => forestViewport.findElement(`segment-${data.entries.color[entry]}`);
  const policies = listSelectedPolicies();
  const entries = policies.filter((policy) => policy.isInForest).flatMap(listPolicyEntries);
  const blocks = [...new Set(entries.map(findBlock))].filter(Boolean);
  const selectedIds = new Set(blocks.flatMap(({ id }) => [id, id.replace("segment", "link")]));
  const shapes = [...svg.querySelectorAll(".node, .edge")];
  const currentBlock = run && view.policy.isInForest ? findBlock(run.entry) : null;
  setClassOn(svg, "dimmed", blocks.length ? shapes.filter(({ id }) => !selectedIds.has(id)) : []);
  setClassOn(svg, "current", [currentBlock]);
  if (changes.has("policy") || changes.has("other") || changes.has("tab")) {
    if (blocks.length) forestViewport.zoomTo(blocks, currentBlock ?? blocks[0]);
    else forestViewport.fit();
  } else if (changes.has("choices")) {
    forestViewport.reveal(currentBlock);
  }
  const warnings = policies.length && !blocks.length ? ["The selected policy's segments are collapsed."] : [];
  return { warnings, notes: [] };
}
