// Intervals drawn as rows of the page, so that a long name wraps and is never cut.

const percent = share => `${(100 * share).toFixed(2)}%`;

function figure(title, caption, ...parts) {
  return html("figure", {}, html("h3", {}, title), ...parts, html("figcaption", {}, caption));
}

const landmarks = view => (view.arms ? ["reference", "neutral"] : ["reference"]);

function rowScale(view, groups, names) {
  const lists = [...names, ...landmarks(view)];
  return scale(extent(lists.map(name => groups.map(group => view.values[name][group]))));
}

/** A group's interval, estimate and reference, and any other `marks`, on one line. */
function track(view, group, across, marks = []) {
  const at = name => across.at(view.values[name][group]);
  const bar = `left: ${percent(at("lower"))}; width: ${percent(at("upper") - at("lower"))}`;
  const points = [...landmarks(view), ...marks, "estimate"]
    .filter(name => view.values[name][group] !== null)
    .map(name => html("i", { class: `at-${name}`, style: `left: ${percent(at(name))}` }));
  const attributes = { class: `track ${view.tone(group)}`, "aria-hidden": true };
  return html("span", attributes, html("i", { class: "bar", style: bar }), ...points);
}

function ruler(across, count) {
  const ticks = across.ticks(count).map(({ value, text }) =>
    html("span", { style: `left: ${percent(across.at(value))}` }, text));
  return html("span", { class: "ruler", "aria-hidden": true }, ...ticks);
}

function namedRows(view) {
  const { title, caption, x, groups } = view.named;
  if (!groups.length) return [];
  const across = rowScale(view, groups, ["lower", "upper"]);
  const rows = groups.map(group => {
    const interval = view.text(group, ["lower", "upper"]);
    const row = html("button", { type: "button", class: "row", "aria-pressed": false },
      html("bdi", {}, view.labels[group]),
      track(view, group, across),
      html("span", { class: "value" }, view.text(group, ["estimate"])),
      html("span", { class: "unseen" }, `${view.level} interval ${interval}. ${standing(view, group)}`));
    row.onclick = () => view.choose(group);
    view.onChoice(() => row.setAttribute("aria-pressed", view.chosenPath.includes(group)));
    return row;
  });
  const digits = Math.max(...groups.map(group => view.text(group, ["estimate"]).length)) + 2;
  const axis = html("div", { class: "row axis" }, ruler(across, (innerWidth < 600 ? 20 : 36) / digits), html("span", { class: "name" }, x));
  return [figure(title, caption, html("div", { style: `--digits: ${digits}ch` }, ...rows, axis))];
}
