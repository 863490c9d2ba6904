// The list of episodes, with its filters and search.

const ROWS_AT_ONCE = 60;
const TYPING_PAUSE_MS = 150;
const KINDS = { training: "Training", validation: "Validation", test: "Test", evaluation: "Evaluation" };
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
  const { calls = [], stderr = "", stdout = "", failure } = texts.program ?? {};
  const ofCalls = calls.flatMap((call) => [call.thinking, call.reply, ...call.messages.map(([, text]) => text)]);
  const ofProgram = [...ofCalls, stderr, stdout, failure ?? ""];
  return texts.turns.some(inTurn) || [...others, ...ofProgram].some((text) => pattern.test(text));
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
    this.offerKinds(Object.keys(KINDS).filter((kind) => present("kind").includes(kind)));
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
    const reset = (event) => {
      // Clearing the filters does not change the tab.
      for (const tab of this.form.querySelectorAll("[name=kind]")) tab.defaultChecked = tab.checked;
      soon(event);
    };
    filled(this.form, { input: soon, reset, submit: (event) => event.preventDefault() }, []);
    filled(this.list, { scroll: () => this.growNearEnd(), keydown: (event) => this.moveBy(event) }, []);
    byId("export-episodes").addEventListener("click", () => downloadCsv("turns.csv", turnRecords(this.matches)));
    addEventListener("hashchange", () => this.followLink());
  }

  /** Tabs, which keep held-out episodes apart from those that were trained on. */
  offerKinds(kinds) {
    const tab = (value, title) => {
      const count = this.episodes.filter(({ kind }) => !value || kind === value).length;
      const input = html("input", { type: "radio", name: "kind", value, ...(value === kinds[0] && { checked: "" }) });
      return html("label", {}, input, title, html("small", {}, count.toLocaleString("en")));
    };
    show(byId("kinds"), kinds.map((kind) => tab(kind, KINDS[kind])), tab("", "All"));
    byId("kinds").hidden = kinds.length < 2;
  }

  /** The menu has the stages of the tab's episodes. */
  offerStages(episodes) {
    const menu = this.form.elements.stage;
    const [chosen, stages] = [menu.value, distinct(episodes.map(({ stage }) => stage)).filter(Boolean)];
    menu.length = 1;
    offer(menu, stages.map((stage) => [stage, stage]));
    menu.value = stages.length > 1 && stages.includes(chosen) ? chosen : "";
  }

  async start() {
    await this.filter();
    await this.followLink();
  }

  async followLink() {
    const linked = this.episodes[/^#episode-(\d+)$/.exec(location.hash)?.[1] - 1];
    if (!linked) return;
    const tabs = this.form.elements.kind;
    if (tabs.value && tabs.value !== linked.kind) {
      tabs.value = linked.kind;
      await this.filter();
    }
    await this.open(linked);
    byId("transcripts").scrollIntoView();
  }

  hasStep({ run, kind, step }) {
    return this.episodes.some((episode) => episode.run === run && episode.kind === kind && episode.step === step);
  }

  async showStep({ run, kind, step }) {
    for (const name of ["search", "stage", "role", "outcome", "task"]) this.form.elements[name].value = "";
    for (const [name, value] of Object.entries({ run, kind, step })) this.form.elements[name].value = value;
    await this.filter();
    byId("transcripts").scrollIntoView();
  }

  async filter() {
    const round = ++this.round;
    const kind = this.form.elements.kind.value;
    const inTab = this.episodes.filter((episode) => !kind || episode.kind === kind);
    this.offerStages(inTab);
    const { search, outcome, order, ...equal } = Object.fromEntries(new FormData(this.form));
    const wanted = Object.entries(equal).filter(([, value]) => value !== "");
    let matches = inTab.filter(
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
    const all = counted(inTab.length, "episode");
    show(byId("count"), matches.length < inTab.length ? `${matches.length.toLocaleString("en")} of ${all}` : all);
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
    const sharing = (one, ...keys) => this.episodes.filter((other) => keys.every((key) => other[key] === one[key]));
    const open = (other) => this.choose(other);
    const view = async (one) => {
      const group = sharing(one, "group", "run", "kind", "stage", "step", "role");
      return transcriptView(one, await entryAt(one.entry), group, this.pattern, open);
    };
    // A held-out episode stands beside the first on its task, and the first beside the last.
    const attempts = episode.task_key === null ? [] : sharing(episode, "task_key", "run", "kind", "role");
    const others = attempts.filter((other) => other.stage !== episode.stage || other.step !== episode.step);
    const pair = others[0]?.id < episode.id ? [others[0], episode] : [episode, ...others.slice(-1)];
    const views = await Promise.all(pair.map(view));
    if (episode !== this.current) return;
    show(
      pane,
      others.length > 0 && relatives("This task", attempts, episode, open, measurementOf),
      html("div", { class: "pair" }, views.map((parts) => html("div", {}, parts))),
    );
    const mark = pane.querySelector("mark");
    pane.scrollTop = mark ? mark.offsetTop - pane.clientHeight / 2 : 0;
  }
}
