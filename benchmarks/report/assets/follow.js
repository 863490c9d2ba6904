// Following an unfinished run. A page may make no request, so it reloads itself, and keeps the reader's place.

const MINUTE = 60_000;
const STALE_AFTER = 60 * MINUTE;
const IDLE_AFTER = MINUTE / 6;
const PLACE = `spicegym ${location.pathname}`;
const everything = (selector) => [...document.querySelectorAll(selector)];
const CONTROLS = "#follow, .heading select, .heading input";
const OPENABLE = "#transcript :is(pre, figure)";

/** A browser may refuse a page its storage. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function placeOf(viewer) {
  const episode = viewer?.current;
  return {
    hash: location.hash,
    controls: everything(CONTROLS).map(({ id, value, checked }) => ({ id, value, checked })),
    hiddenRuns: everything("#legend [aria-pressed=false]").map((button) => button.textContent),
    settings: everything("#runs details").map((details) => details.open),
    filters: viewer && Object.fromEntries(new FormData(viewer.form)),
    // Numbers shift as the logs grow, but a line of a log stays.
    episode: episode && { run: data.runs[episode.run].name, heldOut: isHeldOut(episode), line: episode.line },
    opened: everything(OPENABLE).map((element) => element.matches(".opened")),
    rows: viewer?.list.children.length,
    inList: viewer?.list.contains(document.activeElement),
    scrolled: [scrollY, viewer?.list.scrollTop, byId("transcript")?.scrollTop],
  };
}

async function returnToTranscript(viewer, place) {
  const fields = viewer.form.elements;
  // The tab decides which stages there are to choose from.
  fields.kind.value = place.filters.kind;
  await viewer.filter();
  for (const [name, value] of Object.entries(place.filters)) fields[name].value = value;
  await viewer.filter();
  while (viewer.list.children.length < Math.min(place.rows, viewer.matches.length)) viewer.grow();
  const { run, heldOut, line } = place.episode ?? {};
  const episode = viewer.episodes.find((one) => one.line >= line && isHeldOut(one) === heldOut && data.runs[one.run].name === run);
  if (episode) await (location.hash.startsWith("#episode-") ? viewer.choose(episode) : viewer.open(episode));
  everything(OPENABLE).forEach((element, index) => place.opened[index] && element.querySelector("button")?.click());
  await Promise.allSettled(everything("#transcript img").map((image) => image.decode()));
  if (place.inList) viewer.list.querySelector("[aria-current=true]")?.focus({ preventScroll: true });
  [, viewer.list.scrollTop, byId("transcript").scrollTop] = place.scrolled;
}

async function returnToPlace(viewer) {
  const place = JSON.parse(withStorage((storage) => storage.getItem(PLACE)));
  withStorage((storage) => storage.removeItem(PLACE));
  if (place?.hash !== location.hash) return;
  for (const { id, value, checked } of place.controls) {
    const control = byId(id);
    if (!control || (control.options && ![...control.options].some((option) => option.value === value))) continue;
    Object.assign(control, { value, checked }).dispatchEvent(new Event("change", { bubbles: true }));
  }
  for (const button of everything("#legend button")) if (place.hiddenRuns.includes(button.textContent)) button.click();
  everything("#runs details").forEach((details, index) => (details.open = place.settings[index]));
  if (viewer && place.filters) await returnToTranscript(viewer, place);
  scrollTo(0, place.scrolled[0]);
}

function followRun(viewer) {
  const stamp = document.querySelector("#progress time");
  const [writtenAt, loadedAt] = [Date.parse(stamp.dateTime), Date.now()];
  show(stamp, new Date(writtenAt).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }));
  history.scrollRestoration = "manual";
  addEventListener("pagehide", () => withStorage((storage) => storage.setItem(PLACE, JSON.stringify(placeOf(viewer)))));
  if (loadedAt - writtenAt > STALE_AFTER) {
    byId("stale").hidden = false;
    byId("follow").checked = false;
  }

  let activeAt = 0;
  for (const type of ["pointerdown", "pointermove", "keydown", "wheel"]) addEventListener(type, () => (activeAt = Date.now()));
  // A later page of a very large run keeps other episodes, and may lack the one that is being read.
  const mayLoseEpisode = () => document.querySelector("#transcripts .note") && byId("transcript").getBoundingClientRect().top < innerHeight / 2;
  const isBusy = () => Date.now() - activeAt < IDLE_AFTER || !getSelection().isCollapsed || mayLoseEpisode();
  // The older this report is, the longer the wait, so a run that died costs six or seven reloads.
  const dueAt = loadedAt + Math.min(Math.max(MINUTE, loadedAt - writtenAt), STALE_AFTER);
  const timer = setInterval(() => {
    if (!byId("follow").checked || Date.now() < dueAt || document.hidden || isBusy()) return;
    clearInterval(timer);
    location.reload();
  }, 1000);
  byId("follow").addEventListener("change", () => byId("follow").checked && location.reload());
}
