// Parallel coordinates, in plain SVG. Plotly's need WebGL, and have neither tooltips nor a narrow form.

const MIN_AXIS_DISTANCE = 120; // with less room, the axes lie one above the other
const MIN_DRAG = 0.02;

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A frame says where things go. `at` gives the x and y of a position on an axis.
function uprightFrame(width, count) {
  const [top, length, left, right] = [46, 210, 96, 76];
  const distance = (width - left - right) / (count - 1);
  const x = (axis) => left + axis * distance;
  const room = (pixels) => Math.floor(pixels / CHARACTER_WIDTH);
  return {
    height: top + length + 22,
    at: (axis, position) => [x(axis), top + (1 - position) * length],
    positionOf: (_, y) => 1 - (y - top) / length,
    name: (axis, text) => [shortened(text, room(Math.min(distance, 2 * right)) - 2), { x: x(axis), y: 26, "text-anchor": "middle" }],
    ticks: (axis, ticks) =>
      spacedTicks(ticks, length, () => 13).map(([at, label]) => [at, shortened(label, room(axis ? distance / 2 : left - 14))]),
    // The lines end at the last axis, so its labels go behind it.
    label: (axis) => (axis < count - 1 ? { dx: -8, dy: 4, "text-anchor": "end" } : { dx: 8, dy: 4 }),
  };
}

function stackedFrame(width, count) {
  const [top, distance, side] = [38, 76, 36];
  const length = width - 2 * side;
  const y = (axis) => top + axis * distance;
  return {
    height: y(count - 1) + 32,
    at: (axis, position) => [side + position * length, y(axis)],
    positionOf: (x) => (x - side) / length,
    name: (axis, text) => [shortened(text, Math.floor(length / CHARACTER_WIDTH)), { x: 14, y: y(axis) - 12 }],
    ticks: (_, ticks) => ticksInARow(ticks, length),
    label: () => ({ dy: 18, "text-anchor": "middle" }),
  };
}

function setUpParallel(svg, { runs, parameters, score }) {
  const axes = [...parameters, score];
  const keys = [...parameters.map(({ name }) => `parameter ${name}`), "score"];
  const clearButton = document.getElementById("clear-ranges");
  const rangeOf = (axis) => view.ranges[keys[axis]];
  const placeOf = new Map(runs.map((run, place) => [run, place]));
  let frame, look, lines, front, bands;

  filters.push((run) =>
    axes.every(({ scale }, axis) => {
      const [range, position] = [rangeOf(axis), scale.positions[placeOf.get(run)]];
      return !range || (range[0] <= position && position <= range[1]);
    }),
  );

  const pointsOf = (run) => axes.map(({ scale }, axis) => frame.at(axis, scale.positions[placeOf.get(run)])).join(" ");
  const along = (axis, from, to) => [frame.at(axis, from), frame.at(axis, to)].join(" ");

  function runLine(run) {
    const { colour, kind } = lookOf(run);
    const points = pointsOf(run);
    return svgElement(
      "g",
      { class: `line ${kind}`, "data-run": run, "data-tip": describeResult(run) },
      svgElement("polyline", { points, stroke: colour }),
      svgElement("polyline", { points, class: "target" }),
    );
  }

  function axisGroup({ name, scale }, axis) {
    const [title, where] = frame.name(axis, name + (scale.is_log ? " (log)" : ""));
    const labels = frame.ticks(axis, scale.ticks).flatMap(([position, label]) => {
      const [x, y] = frame.at(axis, position);
      return [svgElement("circle", { cx: x, cy: y, r: 2 }), svgElement("text", { x, y, ...frame.label(axis) }, label)];
    });
    const grip = svgElement("polyline", { class: "grip", points: along(axis, -0.04, 1.04) });
    grip.addEventListener("pointerdown", (event) => beginRange(grip, axis, event));
    return svgElement(
      "g",
      { class: "axis" },
      bands[axis],
      svgElement("polyline", { class: "spine", points: along(axis, 0, 1) }),
      svgElement("text", { class: "title", "data-tip": name, ...where }, title),
      ...labels,
      grip,
    );
  }

  const showBand = (axis, range) => bands[axis].setAttribute("points", range ? along(axis, ...range) : "");

  // A drag sets the axis's range, and a click clears it.
  function beginRange(grip, axis, down) {
    const positionOf = ({ clientX, clientY }) => {
      const { left, top } = svg.getBoundingClientRect();
      return Math.max(-0.02, Math.min(1.02, frame.positionOf(clientX - left, clientY - top)));
    };
    const start = positionOf(down);
    const rangeTo = (event) => {
      const end = positionOf(event);
      return Math.abs(end - start) < MIN_DRAG ? null : [Math.min(start, end), Math.max(start, end)];
    };
    grip.setPointerCapture(down.pointerId);
    grip.onpointermove = (event) => showBand(axis, rangeTo(event));
    grip.onpointerup = (event) => choose({ ranges: { ...view.ranges, [keys[axis]]: rangeTo(event) } });
    grip.onlostpointercapture = () => {
      grip.onpointermove = grip.onpointerup = null;
      showBand(axis, rangeOf(axis));
    };
  }

  function build(width) {
    const isStacked = width < MIN_AXIS_DISTANCE * (axes.length + 1);
    frame = (isStacked ? stackedFrame : uprightFrame)(width, axes.length);
    lines = new Map([...runs].reverse().map((run) => [run, runLine(run)]));
    front = svgElement("polyline", { class: "front" });
    bands = axes.map(() => svgElement("polyline", { class: "band" }));
    svg.setAttribute("height", frame.height);
    svg.classList.toggle("stacked", isStacked);
    svg.classList.toggle("crowded", runs.length > 40);
    svg.replaceChildren(...lines.values(), front, ...axes.map(axisGroup));
  }

  painters.push(() => {
    const wanted = `${svg.clientWidth} ${document.documentElement.dataset.theme}`;
    if (look !== wanted) build(svg.clientWidth);
    look = wanted;
    lines.forEach((line, run) => line.classList.toggle("left-out", !isShown(run)));
    front.setAttribute("points", lines.has(pointedAt) && isShown(pointedAt) ? pointsOf(pointedAt) : "");
    axes.forEach((_, axis) => showBand(axis, rangeOf(axis)));
    clearButton.hidden = !axes.some((_, axis) => rangeOf(axis));
  });
  clearButton.addEventListener("click", () => choose({ ranges: {} }));
}

if (data.dependence) setUpParallel(document.getElementById("parallel"), data.dependence);
