// The list of episodes, with its filters and search.

const ROWS_AT_ONCE = 60;
const TYPING_PAUSE_MS = 150;
const OUTCOMES = {
  Success: (episode) => episode.success,
  "No success": (episode) => !episode.success && episode.reward !== null,
  Error: (episode) => episode.reward === null,
  "Cut off": (episode) => episode.cut_off,
  Truncated: (episode) => episode.truncated,
  "Has children": (episode) => episode.children.length > 0,
  "Has files": (episode) => episode.files,
};
const errorsLast = (a, b) => (a.reward === null) - (b.reward === null);
const ORDERS = {
  "First played": (a, b) => a.id - b.id,
  "Last played": (a, b) => b.id - a.id,
  "Highest reward": (a, b) => errorsLast(a, b) || b.reward - a.reward,
  "Lowest reward": (a, b) => errorsLast(a, b) || a.reward - b.reward,
  "Most turns": (a, b) => b.turns - a.turns,
};

function readEpisodes() {
  const episodes = data.rows.map((row, id) => {
    const episode = { id, children: [] };
    data.columns.forEach((column, place) => (episode[column] = row[place]));
    return episode;
  });
  for (const episode of episodes) {
    episode.parentEpisode = episode.parent === null ? null : episodes[episode.parent];
    episode.parentEpisode?.children.push(episode);
  }
  return episodes;
}

function mentions(texts, pattern) {
  const inTurn = (turn) => [turn.observation, turn.thinking, turn.action].some((text) => pattern.test(text));
  const others = [texts.last_observation, texts.error ?? "", ...texts.info.map(([, value]) => value)];
  return texts.turns.some(inTurn) || others.some((text) => pattern.test(text));
}

class Viewer {
  episodes = readEpisodes();
  form = byId("filters");
  list = byId("list");
  matches = [];
  pattern = null;
  current = null;
  /** Counts the filterings, so that a slow search gives way to a later one. */
  round = 0;

  constructor() {
    const fields = this.form.elements;
    const present = (key) => distinct(this.episodes.map((episode) => episode[key])).filter((value) => value !== "");
    const named = (names) => names.map((name) => [name, name]);
    offer(fields.run, present("run").map((run) => [run, data.runs[run].name]));
    offer(fields.stage, named(present("stage")));
    offer(fields.role, named(present("role")));
    offer(fields.outcome, named(Object.keys(OUTCOMES)));
    offer(fields.order, named(Object.keys(ORDERS)));
    fields.step.hidden = this.episodes.every((episode) => episode.step === null);

    let timer;
    const soon = (event) => {
      this.round++;
      this.list.ariaBusy = true;
      clearTimeout(timer);
      timer = setTimeout(() => this.filter(), event.target === fields.search ? TYPING_PAUSE_MS : 0);
    };
    filled(this.form, { input: soon, reset: soon, submit: (event) => event.preventDefault() }, []);
    filled(this.list, { scroll: () => this.growNearEnd(), keydown: (event) => this.moveBy(event) }, []);
    byId("export-episodes").addEventListener("click", () => downloadCsv("turns.csv", turnRecords(this.matches)));
    addEventListener("hashchange", () => this.followLink());
  }

  async start() {
    await this.filter();
    await this.followLink();
  }

  async followLink() {
    const linked = this.episodes[/^#episode-(\d+)$/.exec(location.hash)?.[1] - 1];
    if (!linked) return;
    await this.open(linked);
    byId("transcripts").scrollIntoView();
  }

  hasStep(run, step) {
    return this.episodes.some((episode) => episode.run === run && episode.step === step);
  }

  async showStep(run, step) {
    for (const name of ["search", "stage", "role", "outcome", "task"]) this.form.elements[name].value = "";
    this.form.elements.run.value = run;
    this.form.elements.step.value = step;
    await this.filter();
    byId("transcripts").scrollIntoView();
  }

  async filter() {
    const round = ++this.round;
    const { search, outcome, order, ...equal } = Object.fromEntries(new FormData(this.form));
    const wanted = Object.entries(equal).filter(([, value]) => value !== "");
    let matches = this.episodes.filter(
      (episode) => wanted.every(([key, value]) => String(episode[key]) === value) && (!outcome || OUTCOMES[outcome](episode)),
    );
    const pattern = search ? new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu") : null;
    if (pattern) {
      show(byId("count"), "searching…");
      const found = [];
      for (const episode of matches) {
        if (mentions(await entryAt(episode.entry), pattern)) found.push(episode);
        if (round !== this.round) return;
      }
      matches = found;
    }
    this.pattern = pattern;
    this.matches = matches.sort(ORDERS[order]);
    const all = counted(this.episodes.length, "episode");
    show(byId("count"), matches.length < this.episodes.length ? `${matches.length.toLocaleString("en")} of ${all}` : all);
    byId("export-episodes").disabled = !matches.length;
    this.list.replaceChildren();
    this.list.scrollTop = 0;
    this.grow();
    await this.open(matches[0]);
    if (round === this.round) this.list.ariaBusy = false;
  }

  /** Rows are made as they are scrolled to, so a long list costs no more than a short one. */
  grow() {
    const start = this.list.children.length;
    this.list.append(...this.matches.slice(start, start + ROWS_AT_ONCE).map((episode) => this.row(episode)));
  }

  growNearEnd() {
    if (this.list.scrollTop + 2 * this.list.clientHeight > this.list.scrollHeight) this.grow();
  }

  row(episode) {
    const role = `${episode.parentEpisode ? "↳ " : ""}${episode.role === "agent" ? "" : episode.role}`;
    return html(
      "button",
      { class: "row", "aria-current": episode === this.current, click: () => this.choose(episode) },
      html("small", {}, [role, whereabouts(episode), episode.turns > 1 && `${episode.turns} turns`].filter(Boolean).join(" · ")),
      rewardBadge(episode),
      html("span", { class: "preview" }, episode.preview || "(empty)"),
    );
  }

  moveBy(event) {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
    if (!next?.matches(".row")) return;
    event.preventDefault();
    next.focus();
    next.click();
  }

  choose(episode) {
    history.replaceState(null, "", `#episode-${episode.id + 1}`);
    return this.open(episode);
  }

  async open(episode) {
    const pane = byId("transcript");
    this.current = episode;
    [...this.list.children].forEach((row, place) => (row.ariaCurrent = this.matches[place] === episode));
    if (!episode) return show(pane, html("p", { class: "absent" }, "No episode matches."));
    const texts = await entryAt(episode.entry);
    if (episode !== this.current) return;
    const group = this.episodes.filter((other) => ["group", "run", "step", "role"].every((key) => other[key] === episode[key]));
    show(pane, transcriptView(episode, texts, group, this.pattern, (other) => this.choose(other)));
    const mark = pane.querySelector("mark");
    pane.scrollTop = mark ? mark.offsetTop - pane.clientHeight / 2 : 0;
  }
}
