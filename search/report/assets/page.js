const axisStyle = {
  automargin: true, zeroline: false, showline: true, linecolor: "#8b939c", gridcolor: "#eceff2", ticks: "outside",
  tickcolor: "#8b939c", title: {standoff: 8, font: {size: 14}},
};
const template = {
  layout: {
    font: {family: getComputedStyle(document.body).fontFamily, size: 13, color: "#1c2430"},
    margin: {l: 20, r: 20, t: 34, b: 20},
    legend: {orientation: "h", x: 0, y: 1.01, yanchor: "bottom", font: {size: 12}, traceorder: "normal"},
    hovermode: "closest",
    showlegend: true,
    xaxis: axisStyle,
    yaxis: axisStyle,
  },
};

// A saved figure leaves the page behind, so it carries the word "synthetic" itself.
const stamp = {
  text: document.body.dataset.stamp, font: {size: 10, color: "#59636e"},
  x: 0.99, xanchor: "right", y: 0.015, yanchor: "bottom",
};

function sizeOf(plot) {
  return {format: "svg", width: plot.clientWidth, height: plot.clientHeight};
}

// Browsers write vector PDF, so the figure is printed alone on a page of its own size.
async function printAlone(plot, name) {
  const size = sizeOf(plot), sheet = document.getElementById("sheet"), title = document.title;
  const url = await Plotly.toImage(plot, size);
  const drawing = new DOMParser().parseFromString(decodeURIComponent(url.slice(url.indexOf(",") + 1)), "image/svg+xml");
  const paper = document.createElement("style");
  paper.textContent = `@page { size: ${size.width}px ${size.height + 1}px; margin: 0; }`;
  sheet.replaceChildren(paper, drawing.documentElement);
  document.body.classList.add("one-figure");
  document.title = name;
  addEventListener("afterprint", () => {
    document.body.classList.remove("one-figure");
    document.title = title;
    sheet.replaceChildren();
  }, {once: true});
  print();
}

async function drawAll() {
  for (const {element, data, layout} of window.figures ?? []) {
    const plot = element.querySelector(".plot");
    const name = element.querySelector("h3").textContent.toLowerCase().replace(/[^\p{L}\p{N}_]+/gu, "-");
    const config = {responsive: true, displayModeBar: false};
    plot.style.height = `${layout.height ??= 340}px`;
    await Plotly.newPlot(plot, data, {template, title: stamp, ...layout}, config);
    element.querySelector(".svg").onclick = () => Plotly.downloadImage(plot, {...sizeOf(plot), filename: name});
    element.querySelector(".pdf").onclick = () => printAlone(plot, name);
    await new Promise(resume => setTimeout(resume));  // the page scrolls while the rest is drawn
  }
  document.body.classList.add("drawn");
}

drawAll();
