// Starts the parts that this page has.

function showFault(fault) {
  byId("fault").hidden = false;
  show(byId("fault"), `Part of this page failed (${fault}). It needs a browser from 2024 or later.`);
}

addEventListener("error", (event) => event.error && showFault(event.error));
addEventListener("unhandledrejection", (event) => showFault(event.reason));

const viewer = byId("transcripts") && new Viewer();
byId("export-runs")?.addEventListener("click", () => downloadCsv("runs.csv", data.results));
if (byId("curves")) startCurves(viewer);
await Promise.all([viewer?.start(), byId("trees") && startTrees()]);
await returnToPlace(viewer);
if (byId("progress")) followRun(viewer);
document.body.dataset.ready = "";
