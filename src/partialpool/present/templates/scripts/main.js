// Opens a view, and connects the page's controls to it.

const opened = new Map(); // a view's numbers are read when it is first shown
let current;

function build(index) {
  const view = new View(index);
  const figures = { named: namedRows(view), standing: [], groups: [], trust: [] };
  for (const spec of view.charts) figures[spec.section].push(new Chart(view, spec).figure);
  view.onChoice(() => showCard(view));
  return { view, figures, table: new GroupTable(view) };
}

function openView(index) {
  if (!opened.has(index)) opened.set(index, build(index));
  const name = current?.view.labels[current.view.chosen];
  const isSameFactor = current?.view.by === opened.get(index).view.by;
  current = opened.get(index);
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== index;
  for (const place of document.querySelectorAll("[data-charts]")) {
    place.replaceChildren(...current.figures[place.dataset.charts]);
  }
  if (!isSameFactor) byId("search").value = "";
  current.table.open();
  const group = isSameFactor ? current.view.labels.indexOf(name) : -1;
  current.view.choose(group < 0 ? null : group);
}

document.body.classList.add("has-script");
openView("0");

byId("view")?.addEventListener("change", event => openView(event.target.value));
byId("search").oninput = byId("side").onchange = () => current.table.filter();
byId("search").form.onsubmit = event => {
  event.preventDefault();
  current.view.choose(current.table.found[0] ?? null);
};
byId("previous").onclick = () => current.table.turnTo(current.table.page - 1);
byId("next").onclick = () => current.table.turnTo(current.table.page + 1);
byId("download").onclick = () => current.table.download();
byId("close").onclick = () => current.view.choose(null);
addEventListener("keydown", event => event.key === "Escape" && current.view.choose(null));
for (const link of document.querySelectorAll("[data-finds]")) {
  link.onclick = () => setTimeout(() => byId("search").focus({ preventScroll: true }));
}

// Paper can neither turn the table's pages nor unfold the details.
let unfolded = [];
addEventListener("beforeprint", () => {
  current.table.showForPrint();
  unfolded = [...document.querySelectorAll("details:not([open])")];
  for (const details of unfolded) details.open = true;
});
addEventListener("afterprint", () => {
  current.table.turnTo(current.table.page);
  for (const details of unfolded) details.open = false;
});
