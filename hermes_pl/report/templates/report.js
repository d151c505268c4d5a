const PRINTED_WIDTH = 660; // fits A4 and Letter
const WRAPPED_LEGEND = 70;
const PLAYING_MILLISECONDS = 6000;
const plots = () => [...document.querySelectorAll(".js-plotly-plot")];

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// Rings a node wherever it is a point.
function highlight(node) {
  for (const plot of plots()) {
    const points = plot.data.filter((trace) => trace.type === "scatter" && trace.meta);
    const rings = points.flatMap(({ x, y, meta }) => {
      const at = meta.nodes.indexOf(node);
      return at < 0 ? [] : [{ x: x[at], y: y[at], text: "◯", showarrow: false, font: { size: 26 } }];
    });
    if (points.length) Plotly.relayout(plot, { annotations: rings });
  }
}

// Plotly's own slider takes no keys, so the page has one of the browser's.
function addSlider(plot, { steps, active }) {
  const range = make("input", { type: "range", max: steps.length - 1, value: active, ariaLabel: "Time" });
  const [play, label] = [make("button", {}, "Play"), make("output")];
  let timer = null;

  function show() {
    label.textContent = range.ariaValueText = steps[range.value].label;
    label.className = label.textContent.endsWith("(forecast)") ? "forecast" : "";
    Plotly.animate(plot, ...steps[range.value].args);
  }

  function stop() {
    clearInterval(timer);
    [timer, play.textContent] = [null, "Play"];
  }

  function advance() {
    range.stepUp();
    show();
    if (range.value === range.max) stop();
  }

  play.onclick = () => {
    if (timer) return stop();
    if (range.value === range.max) range.value = 0;
    show();
    [timer, play.textContent] = [setInterval(advance, Math.min(PLAYING_MILLISECONDS / steps.length, 600)), "Pause"];
  };
  range.oninput = () => (stop(), show());
  plot.after(make("div", { className: "slider" }, play, range, label));
  show();
}

// A name that would overprint an earlier one is left to the hover.
function thinNames(plot) {
  const taken = [];
  for (const name of plot.querySelectorAll(".textpoint")) {
    const box = name.getBoundingClientRect();
    const meets = (b) => box.left < b.right && b.left < box.right && box.top + 2 < b.bottom && b.top + 2 < box.bottom;
    name.style.visibility = taken.some(meets) ? "hidden" : "";
    if (!name.style.visibility) taken.push(box);
  }
}

async function drawFigure(name, figure, openNode) {
  const isHandheld = matchMedia("(max-width: 600px), (pointer: coarse)").matches;
  const { sliders, updatemenus, ...layout } = figure.layout;
  // The buttons are listed so that no release of Plotly can add one that uploads the data.
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { filename: name, scale: 2 },
    ...(isHandheld && { displayModeBar: false }),
  };
  if (isHandheld) layout.height += WRAPPED_LEGEND;
  document.getElementById(name).style.height = `${layout.height}px`;
  const plot = await Plotly.newPlot(name, { ...figure, layout: { ...layout, dragmode: !isHandheld && "zoom" }, config });
  plot.on("plotly_click", ({ points: [{ data, pointNumber }] }) => {
    if (data.meta) openNode(data.meta.nodes[[pointNumber].flat()[0]]);
  });
  plot.on("plotly_afterplot", () => thinNames(plot));
  thinNames(plot);
  if (sliders) addSlider(plot, sliders[0]);
}

async function draw() {
  const [figures, cases] = (await Promise.all(["figures", "cases"].map(unpack))).map((text) => JSON.parse(text));
  const openNode = listCases(cases, highlight);
  if (document.getElementById("library")) {
    document.head.append(make("script", { textContent: await unpack("library") }));
  }
  if (!window.Plotly) return;
  document.getElementById("unpacking").remove();
  for (const [name, figure] of Object.entries(figures)) await drawFigure(name, figure, openNode);
  // Printing does not wait for Plotly, which needs a second pass to make room for a legend that has wrapped anew.
  addEventListener("beforeprint", () => {
    for (const width of [PRINTED_WIDTH + 1, PRINTED_WIDTH]) plots().forEach((plot) => Plotly.relayout(plot, { width }));
  });
  addEventListener("afterprint", () => plots().forEach((plot) => Plotly.relayout(plot, { width: null })));
  document.body.dataset.drawn = "true";
}

draw();
