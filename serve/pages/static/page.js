const NAMES = new Map(Object.entries({
  MEL: "Melanoma", NV: "Melanocytic nevus", BCC: "Basal cell carcinoma", AKIEC: "Actinic keratosis or Bowen’s disease",
  AK: "Actinic keratosis", BKL: "Benign keratosis", DF: "Dermatofibroma", VASC: "Vascular lesion",
  SCC: "Squamous cell carcinoma",
}));
const FULL_COLOUR = 0.5; // The least effect, in log odds, that is drawn at full strength: noise stays faint.

const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const named = (code) => NAMES.get(code) ?? code;
const percent = (share) => (share < 0.005 ? "<1%" : share > 0.995 ? ">99%" : `${Math.round(100 * share)}%`);
const form = byId("form"), chooser = byId("image"), picture = byId("picture"), heat = byId("heat");

let running = new AbortController();
let photographs = [];
let malignant = [];

async function ask(path, options) {
  // Without the page's own user name and password, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const body = await response.json().catch(() => ({ error: `The server answered with status ${response.status}.` }));
  if (body.error) throw new Error(body.error);
  return body;
}

function say(message, failed = false) {
  byId("status").textContent = message[0].toUpperCase() + message.slice(1);
  byId("status").classList.toggle("failed", failed);
}

function showPicture(file) {
  URL.revokeObjectURL(picture.src);
  picture.src = URL.createObjectURL(file);
  picture.alt = "The chosen picture";
  byId("stage").hidden = false;
}

function clear() {
  running.abort();
  running = new AbortController();
  byId("answer").hidden = byId("layers").hidden = true;
  byId("outline").firstChild.removeAttribute("d");
  picture.style.aspectRatio = "";
  heat.width = 0;
}

function showAnswer(answer) {
  say(photographs.length > 1 ? `Best match, from ${photographs.length} photographs` : "Best match");
  byId("prediction").textContent = named(answer.prediction);
  const decision = answer.refer ? "Refer: over the model’s threshold." : "Under the model’s threshold for referral, which does not rule out cancer.";
  byId("refer").textContent = answer.refer === null ? "" : `${decision} Probability of malignancy: ${percent(answer.malignant_probability)}.`;
  byId("refer").classList.toggle("raised", answer.refer === true);
  byId("warnings").replaceChildren(...answer.warnings.map((warning) => make("li", { textContent: `Warning: ${warning}` })));
  const ranked = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  byId("probabilities").replaceChildren(...ranked.map(([code, share]) => {
    const row = make("tr", { className: malignant.includes(code) ? "malignant" : "" });
    row.append(make("th", { scope: "row", textContent: named(code) }));
    row.insertCell().appendChild(make("div", { className: "bar" })).style.width = `${100 * share}%`;
    row.insertCell().textContent = percent(share);
    return row;
  }));
  byId("plausible").textContent = `Plausible: ${answer.plausible.map(named).join(", ")}.`;

  const { width, height, polygons } = answer.outline;
  if (answer.photograph > 1) showPicture(photographs[answer.photograph - 1]);
  picture.style.aspectRatio = `${width} / ${height}`; // also where the browser cannot show the file, as with DICOM
  byId("outline").setAttribute("viewBox", `0 0 ${width} ${height}`);
  byId("outline").firstChild.setAttribute("d", polygons.map((ring) => `M${ring.join("L")}Z`).join(""));
  byId("answer").hidden = byId("layers").hidden = false;
}

function showHeat({ heat_map: { box: [left, top, right, bottom], values }, prediction }, { width, height }) {
  // A clear border of cells lets the colour fade out.
  const cells = values.length, grid = new OffscreenCanvas(cells + 2, cells + 2).getContext("2d");
  const strongest = Math.max(FULL_COLOUR, ...values.flat().map(Math.abs));
  values.forEach((row, y) => row.forEach((value, x) => {
    grid.fillStyle = `rgb(${value > 0 ? "255 150 0" : "0 110 255"} / ${(0.7 * Math.abs(value)) / strongest})`;
    grid.fillRect(x + 1, y + 1, 1, 1);
  }));
  const scale = 600 / Math.max(width, height), across = (right - left) / cells, down = (bottom - top) / cells;
  const context = Object.assign(heat, { width: width * scale, height: height * scale }).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.scale(scale, scale);
  context.drawImage(grid.canvas, left - across, top - down, across * (cells + 2), down * (cells + 2));
  byId("heat-note").textContent = `Orange speaks for “${named(prediction)}”, and blue against it.`;
}

async function analyse() {
  if (!photographs.length) return say("Choose a picture first.", true);
  clear();
  const { signal } = running, body = new FormData(form);
  showPicture(photographs[0]);
  if (!form.reportValidity()) return say("Correct the age, or leave it empty.", true);
  body.delete("image");
  for (const file of photographs) body.append("image", file, "image"); // A file's name may be a patient's.
  const predict = (include) => {
    body.set("include", include);
    return ask("predict", { method: "POST", body, signal });
  };
  let answer;
  try {
    say("Analysing…");
    answer = await predict("outline");
    showAnswer(answer);
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
    return;
  }
  try {
    byId("heat-note").textContent = "Drawing the heat map…";
    showHeat(await predict("heat_map"), answer.outline);
  } catch (error) {
    if (!signal.aborted) byId("heat-note").textContent = `No heat map: ${error.message}`;
  }
}

function choose(files) {
  if (!files.length) return;
  photographs = [...files];
  analyse();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  analyse();
});
chooser.addEventListener("change", () => choose(chooser.files));
// An answer never stands beside values that it was not made from.
form.querySelector("fieldset").addEventListener("change", () => photographs.length && analyse());
picture.addEventListener("error", () => (picture.alt = "The browser cannot show this file."));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  chooser.value = "";
  choose(event.dataTransfer.files);
});

ask("model").then((model) => {
  malignant = model.malignant;
  byId("site").append(...model.sites.map((site) => new Option(site)));
}, (error) => say(error.message, true));
