// A chart for each metric. Stages stand side by side, and runs are drawn over one another.

const MAIN_METRICS = ["mean_reward", "success_rate", "loss"];
const CHART = { width: 400, height: 176, left: 46, right: 392, top: 8, bottom: 150, gap: 8 };
const MAX_POINTS = 400;
const LETTER_WIDTH = 6;

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Round numbers from `low` to `high`. A curve may pass the outer ones slightly, rather than add an empty strip. */
function ticksFor(low, high) {
  if (high - low <= Math.abs(high) * 1e-9) [low, high] = [Math.min(0, low), Math.max(0, high) || (low < 0 ? 0 : 1)];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const gap = [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((size) => (high - low) / size <= 4.001);
  const first = Math.floor(low / gap + 0.1);
  return Array.from({ length: Math.ceil(high / gap - 0.1) - first + 1 }, (_, place) => (first + place) * gap);
}

/** The means of about a tenth of the points around each. The window narrows at the ends, to stay centred. */
function smoothed(points) {
  const reach = Math.round(points.length / 20);
  return points.map((point, place) => {
    const half = Math.min(reach, place, points.length - 1 - place);
    return { ...point, value: mean(points.slice(place - half, place + half + 1).map(({ value }) => value)) };
  });
}

/** A long stage is drawn from the means of neighbouring steps. */
function binned(points) {
  const size = Math.ceil(points.length / MAX_POINTS);
  return Array.from({ length: Math.ceil(points.length / size) }, (_, bin) => {
    const own = points.slice(bin * size, (bin + 1) * size);
    return { x: mean(own.map(({ x }) => x)), value: mean(own.map(({ value }) => value)) };
  });
}

/** Each stage's place on the axis. Widths go by the logarithm of the steps, so a short stage is still seen. */
function bandsFor(curves) {
  const bands = distinct(curves.map(({ stage }) => stage)).map((stage) => {
    const own = curves.filter((curve) => curve.stage === stage).map(({ steps }) => steps);
    const steps = Math.max(...own.map(({ length }) => length));
    // Runs are aligned at the start of the stage, which need not have the same number in each.
    const starts = distinct(own.map(([start]) => start));
    return { stage, steps, first: starts.length === 1 ? starts[0] : null, weight: Math.log(steps + 2) };
  });
  const room = CHART.right - CHART.left - CHART.gap * (bands.length - 1);
  const unit = room / bands.reduce((sum, { weight }) => sum + weight, 0);
  let left = CHART.left;
  for (const band of bands) {
    Object.assign(band, { left, width: band.weight * unit });
    left += band.width + CHART.gap;
  }
  return bands;
}

function bandView({ stage, steps, first, left, width }) {
  const span = first === null || steps === 1 ? counted(steps, "step") : `steps ${first} to ${first + steps - 1}`;
  const full = `${stage} · ${span}`;
  const room = Math.floor(width / LETTER_WIDTH);
  const label = [full, stage].find((text) => text.length <= room) ?? `${stage.slice(0, Math.max(room - 1, 0))}…`;
  return [
    svg("rect", { class: "band", x: left, y: CHART.top, width, height: CHART.bottom - CHART.top, rx: 4 }),
    svg("text", { class: "stage", x: left + width / 2, y: CHART.bottom + 17 }, label, svg("title", {}, full)),
  ];
}

function pointsOf(curve, metric, bands) {
  const band = bands.find(({ stage }) => stage === curve.stage);
  return curve.metrics[metric]
    .map((value, place) => {
      const x = band.left + (band.width * (place + 0.5)) / band.steps;
      return { x, value, run: curve.run, stage: curve.stage, step: curve.steps[place] };
    })
    .filter(({ value }) => value !== null);
}

function lineView(points, y, smooth) {
  const path = (own) => own.map(({ x, value }) => `${x.toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  const drawn = binned(points);
  return svg(
    "g",
    { class: colourOf(points[0].run) },
    smooth && svg("polyline", { class: "raw", points: path(drawn) }),
    svg("polyline", { class: "curve", points: path(smooth ? smoothed(drawn) : drawn) }),
    points.length < 10 && points.map(({ x, value }) => svg("circle", { class: "point", cx: x, cy: y(value), r: 2.5 })),
  );
}

function chartView(metric, curves, smooth, viewer) {
  const own = curves.filter((curve) => Object.hasOwn(curve.metrics, metric));
  const bands = bandsFor(own);
  const lines = own.map((curve) => pointsOf(curve, metric, bands));
  const points = lines.flat();
  const extreme = (pick) => points.reduce((best, { value }) => pick(best, value), points[0].value);
  const isShare = metric === "success_rate";
  const written = isShare ? (value) => `${number(100 * value)}%` : number;
  const ticks = isShare ? ticksFor(0, 1) : ticksFor(extreme(Math.min), extreme(Math.max));
  const y = (value) => CHART.bottom - ((CHART.bottom - CHART.top) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const grid = ticks.map((tick) => [
    svg("line", { class: "grid", x1: CHART.left, x2: CHART.right, y1: y(tick), y2: y(tick) }),
    svg("text", { class: "tick", x: CHART.left - 6, y: y(tick) + 3.5 }, written(tick)),
  ]);
  const reading = html("small");
  const cursor = svg("circle", { r: 0 });

  function nearest(event) {
    const { x: atX, y: atY } = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    // Mostly by step, so that the pointer need not trace a jagged line.
    const distance = (point) => Math.abs(point.x - atX) + Math.abs(y(point.value) - atY) / 20;
    return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  }

  const listeners = {
    pointermove(event) {
      const { x, value, run, stage, step } = nearest(event);
      filled(cursor, { class: `point ${colourOf(run)}`, cx: x, cy: y(value), r: 4 }, []);
      show(reading, html("b", {}, written(value)), ` step ${step} · ${data.runs.length > 1 ? data.runs[run].name : stage}`);
      picture.style.cursor = viewer?.hasStep(run, step) ? "pointer" : "";
    },
    pointerleave() {
      cursor.setAttribute("r", 0);
      show(reading);
    },
    click(event) {
      const { run, step } = nearest(event);
      if (viewer?.hasStep(run, step)) viewer.showStep(run, step);
    },
  };
  const title = metric.replaceAll("_", " ");
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": `${title}, by step`, ...listeners },
    bands.map(bandView),
    grid,
    lines.map((line) => lineView(line, y, smooth)),
    cursor,
  );
  return html("figure", { class: "card chart" }, html("figcaption", {}, html("h3", {}, title), reading), picture);
}

function startCurves(viewer) {
  const all = data.runs.flatMap(({ curves }, run) => curves.map((curve) => ({ ...curve, run })));
  const hidden = new Set();

  function draw() {
    const stage = byId("curve-stage").value;
    const curves = all.filter((curve) => !hidden.has(curve.run) && (!stage || curve.stage === stage));
    const logged = curves.flatMap((curve) => Object.keys(curve.metrics));
    const main = MAIN_METRICS.filter((metric) => logged.includes(metric));
    const metrics = byId("all-metrics").checked ? distinct([...main, ...logged]) : main;
    show(byId("charts"), metrics.map((metric) => chartView(metric, curves, byId("smooth").checked, viewer)));
  }

  function switchFor(run) {
    const click = ({ currentTarget }) => {
      if (!hidden.delete(run)) hidden.add(run);
      currentTarget.ariaPressed = !hidden.has(run);
      draw();
    };
    const attributes = { class: colourOf(run), "aria-pressed": true, click };
    return html("button", attributes, html("i", { class: "swatch" }), data.runs[run].name);
  }

  const runs = distinct(all.map(({ run }) => run));
  show(byId("legend"), runs.length > 1 && runs.map(switchFor));
  offer(byId("curve-stage"), distinct(all.map(({ stage }) => stage)).map((stage) => [stage, stage]));
  byId("curves").addEventListener("change", draw);
  draw();
}
