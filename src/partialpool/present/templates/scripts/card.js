// The chosen group, explained.

function standing(view, group) {
  const against = `${view.reference} (${view.text(group, ["reference"])})`;
  const tone = view.tone(group);
  return tone === "unclear" ? `It could be above or below ${against}.` : `It is clearly ${tone} ${against}.`;
}

function betweenArms(view, group) {
  if (!view.arms) return [];
  const [old, changed] = view.arms;
  const verdict = { "1": "is clearly higher", "0": "could be higher or lower", "-1": "is clearly lower" };
  return [html("p", {}, html("b", {}, `Here ${changed} ${verdict[view.values.arms[group]]} than ${old}.`))];
}

function ranks(view, group) {
  const [best, worst] = [view.values.rank_lower[group], view.values.rank_upper[group]];
  const among = `of ${whole(view.rivals[view.values.period?.[group] ?? 0])}, where 1st is the largest value`;
  if (best === worst) return `Its true rank is very likely ${ordinal(best)} ${among}.`;
  return `Its true rank could be anywhere from ${ordinal(best)} to ${ordinal(worst)} ${among}.`;
}

function ownAndPooled(view, group) {
  const across = rowScale(view, [group], ["lower", "upper", "own"]);
  const marks = [{ mark: "dots", tone: view.tone(group), label: "Pooled estimate" }];
  if (view.values.own[group] !== null) marks.push({ mark: "rings", tone: "own", label: "Own value" });
  return html("div", { class: "strip" }, track(view, group, across, ["own"]), ruler(across, view.places > 3 ? 2.5 : 4), legend(marks));
}

/** For ratings: the share of each answer. */
function answers(view, group) {
  if (!view.answers.length) return [];
  const rows = view.answers.map(({ label, shares }) => html("tr", {},
    html("th", { scope: "row" }, label),
    html("td", {}, view.forms.share(shares[group])),
    html("td", { "aria-hidden": true }, html("i", { style: `width: ${percent(shares[group])}` }))));
  return [html("h3", {}, "The answers that it can expect"), html("table", { class: "shares" }, ...rows)];
}

async function showCard(view) {
  const group = view.chosen;
  const why = group === null ? "" : await view.explanation(group);
  if (group !== view.chosen) return; // another was chosen meanwhile
  document.body.classList.toggle("has-choice", group !== null);
  byId("close").hidden = group === null;
  if (group === null) return byId("chosen").replaceChildren();
  byId("chosen").replaceChildren(
    html("h2", {}, html("bdi", {}, view.name(group))),
    html("p", { class: "estimate" }, html("b", {}, view.text(group, ["estimate"])),
      ` ${view.level} interval ${view.text(group, ["lower", "upper"])}`),
    ...betweenArms(view, group),
    html("p", {}, html("b", {}, standing(view, group)), " ", ranks(view, group)),
    ownAndPooled(view, group),
    ...answers(view, group),
    html("h3", {}, "Why this estimate?"),
    html("p", {}, why));
}
