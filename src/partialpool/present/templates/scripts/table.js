// The table of groups. Only one page of rows is in the document, however many groups there are.

const PAGE = 15;
const ONE_PAGE_UP_TO = 30;
const MOST_PRINTED = 2000;

// Letters that Unicode does not split into a plain letter and an accent.
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", "’": "'" };

/** Without case or accents, so that "zurich" finds Zürich. */
const folded = text => text.normalize("NFKD").toLowerCase()
  .replace(/[\u0300-\u036f]/g, "").replace(/[ßæœøłđı’]/g, letter => PLAIN_LETTERS[letter]);

class GroupTable {
  constructor(view) {
    this.view = view;
    this.order = [...view.labels.keys()];
    this.size = this.order.length <= ONE_PAGE_UP_TO ? ONE_PAGE_UP_TO : PAGE;
    this.columns = [{ heading: view.by }, ...view.columns];
    this.headings = this.columns.map((column, index) => {
      const button = html("button", { type: "button" }, column.heading);
      button.onclick = () => this.sort(index);
      return html("th", { scope: "col" }, button);
    });
    this.headings[1].setAttribute("aria-sort", "descending"); // the period, or else the estimate
    view.onChoice(() => this.follow());
  }

  open() {
    byId("table").tHead.replaceChildren(html("tr", {}, ...this.headings));
    byId("key").replaceChildren(...this.view.columns.map(({ heading, meaning }) =>
      html("div", {}, html("dt", {}, `${heading}:`), " ", html("dd", {}, meaning))));
    this.filter();
  }

  /** Names that hold every word that was typed. One that was typed in full comes first. */
  filter() {
    const [wanted, side] = [folded(byId("search").value.trim()), byId("side").value];
    const sides = this.view.values.side;
    this.found = side ? this.order.filter(group => sides[group] === Number(side)) : this.order;
    if (wanted) {
      const names = (this.names ??= this.view.labels.map((_, group) => folded(this.view.name(group))));
      const words = wanted.split(/\s+/);
      const matches = this.found.filter(group => words.every(word => names[group].includes(word)));
      const isExact = group => names[group] === wanted || names[group].startsWith(`${wanted}, `);
      const exact = matches.filter(isExact);
      this.found = exact.concat(matches.filter(group => !isExact(group)));
    }
    this.turnTo(0);
  }

  sort(index) {
    const was = this.headings[index].getAttribute("aria-sort");
    const isRising = was ? was === "descending" : index === 0;
    const sign = isRising ? 1 : -1;
    if (index === 0) {
      const { compare } = new Intl.Collator(undefined, { numeric: true });
      const { labels } = this.view;
      this.order.sort((a, b) => sign * compare(labels[a], labels[b]) || a - b);
    } else {
      const numbers = this.view.values[this.columns[index].values[0]];
      const isMissing = group => Number(numbers[group] === null);
      this.order.sort((a, b) =>
        isMissing(a) - isMissing(b) || sign * (numbers[a] - numbers[b]) || a - b);
    }
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[index].setAttribute("aria-sort", isRising ? "ascending" : "descending");
    this.filter();
  }

  /** Turns to the chosen group, and clears a search that hides it. */
  follow() {
    const { chosen } = this.view;
    if (chosen !== null && !this.found.includes(chosen)) {
      byId("search").value = byId("side").value = "";
      this.filter();
    }
    const page = Math.floor(this.found.indexOf(chosen) / this.size);
    if (page >= 0 && page !== this.page) this.turnTo(page);
    else this.markChosen(); // the rows stay, and so the keyboard's focus does
  }

  turnTo(page) {
    this.page = page;
    const start = page * this.size;
    this.show(start, start + this.size);
    byId("previous").disabled = page === 0;
    byId("next").disabled = start + this.size >= this.found.length;
    byId("previous").hidden = byId("next").hidden = this.found.length <= this.size;
  }

  show(start, end) {
    const groups = this.found.slice(start, end);
    this.rows = new Map(groups.map(group => [group, this.row(group)]));
    byId("table").tBodies[0].replaceChildren(...this.rows.values());
    this.markChosen();
    const all = whole(this.order.length);
    const among = this.found.length < this.order.length ? ` that match, among ${all}` : "";
    byId("count").textContent = groups.length
      ? `Showing ${whole(start + 1)} to ${whole(start + groups.length)} of ${whole(this.found.length)}${among}.`
      : `None of the ${all} rows of this table matches.`;
  }

  showForPrint() {
    this.show(0, MOST_PRINTED);
    if (this.found.length > MOST_PRINTED) byId("count").append(" The download has them all.");
  }

  row(group) {
    const { view } = this;
    const name = html("button", { type: "button" }, html("bdi", {}, view.labels[group]));
    const cells = view.columns.map(({ values, form }) =>
      html("td", form === "side" ? { class: `standing ${view.tone(group)}` } : {},
        view.text(group, values, form)));
    const row = html("tr", {}, html("th", { scope: "row" }, name), ...cells);
    row.onclick = () => view.choose(group);
    return row;
  }

  markChosen() {
    for (const [group, row] of this.rows) {
      row.classList.toggle("chosen", group === this.view.chosen);
      row.querySelector("button").setAttribute("aria-pressed", group === this.view.chosen);
    }
  }

  async download() {
    // The mark at the start tells a spreadsheet that the text is UTF-8.
    const file = new Blob(["\ufeff", await unpacked(this.view.csv)], { type: "text/csv" });
    const href = URL.createObjectURL(file);
    html("a", { href, download: `${this.view.title}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
