// What all the scripts share. They are joined into one module, in the order that page.py gives.

const byId = id => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children); // a string becomes text, and never markup
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const SIDES = {
  "1": { tone: "above", word: "Above" },
  "0": { tone: "unclear", word: "Not clearly" },
  "-1": { tone: "below", word: "Below" },
};

const numberFormat = options => new Intl.NumberFormat("en-US", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const fourDigits = numberFormat({ maximumSignificantDigits: 4 });
const amount = value => (Math.abs(value) >= 1000 ? whole(value) : fourDigits(value));
const withMinus = text => text.replace(/^-(?=[0.]*$)/, "").replace("-", "−");

function ordinal(rank) {
  const kind = new Intl.PluralRules("en-US", { type: "ordinal" }).select(rank);
  return whole(rank) + ({ one: "st", two: "nd", few: "rd" }[kind] ?? "th");
}

/** The text that Python compressed. */
function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

/** One factor's table for one quantity. A group is its place in `labels`. */
class View extends EventTarget {
  chosen = null;
  chosenPath = [];

  constructor(index) {
    super();
    Object.assign(this, JSON.parse(byId(`numbers-${index}`).textContent));
    const { places } = this;
    const fixed = numberFormat({ minimumFractionDigits: places, maximumFractionDigits: places });
    this.forms = {
      value: value => withMinus(fixed(value)),
      amount: value => withMinus(amount(value)),
      share: numberFormat({ style: "percent" }),
      side: side => SIDES[side].word,
      period: period => this.periods[period],
    };
  }

  choose(group) {
    this.chosen = group;
    this.chosenPath = group === null ? [] : this.path(group);
    this.dispatchEvent(new Event("choice"));
  }

  onChoice(listener) {
    this.addEventListener("choice", listener);
  }

  name(group) {
    const period = this.periods[this.values.period?.[group]];
    return period === undefined ? this.labels[group] : `${this.labels[group]}, ${period}`;
  }

  /** Over time, a group has a row in each period. */
  path(group) {
    const { series } = this.values;
    return series ? [...series.keys()].filter(row => series[row] === series[group]) : [group];
  }

  tone(group) {
    return SIDES[this.values.side[group]].tone;
  }

  /** One number, or a range such as "3 to 7". */
  text(group, names, form = "value") {
    const numbers = names.map(name => this.values[name][group]);
    if (numbers.includes(null)) return "none";
    return [...new Set(numbers.map(value => this.forms[form](value)))].join(" to ");
  }

  async explanation(group) {
    const batch = await unpacked(this.explanations[Math.floor(group / this.batch)]);
    return JSON.parse(batch)[group % this.batch];
  }
}
