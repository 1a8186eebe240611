// One case at a time: its photographs, the patient's values, and whether the answer is still of them.

import { showAnswer } from "./answer.js";
import { byId, make, post, sentence } from "./common.js";
import { drawPhotograph } from "./pictures.js";

const MAX_IMAGES = Number(document.querySelector("main").dataset.maxImages);
const STALE = "Out of date: the photographs or values have changed. Analyse again.";
const chooser = byId("chooser"), dialog = byId("which-case");
const fields = [...document.querySelectorAll("[data-column]")];

const emptyCase = () => ({
  photographs: [], // each with its file, and later its preview, its outline or the reason that it is left out
  viewed: null,
  filledBy: new Map(), // field → the photograph whose tags gave its value
  analysed: false, // Once it is, the next file may be another patient's.
  answerOf: null, // the `state()` that the answer on the page was made from
  reading: new AbortController(),
  analysing: new AbortController(),
});
let current = emptyCase(), photographsAdded = 0;

const labelOf = (field) => field.labels[0].textContent;
const state = () => JSON.stringify([current.photographs.map(({ id }) => id), fields.map(({ value, validity }) => [value, validity.valid])]);
const say = (text) => byId("status").textContent === text || byId("status").replaceChildren(text);

function tagsOf({ preview }) {
  const tags = new Map(Object.entries(preview?.patient ?? {}));
  const rounded = (value) => (typeof value === "number" ? Number(value.toFixed(2)) : value);
  return fields.filter((field) => tags.has(field.dataset.column)).map((field) => [field, `${rounded(tags.get(field.dataset.column))}`]);
}

function tagNote(photograph) {
  const tags = tagsOf(photograph), differs = tags.some(([field, value]) => field.value !== value);
  const listed = tags.map(([field, value]) => `${labelOf(field).toLowerCase()} ${value}`).join(", ");
  const text = `“${photograph.file.name}” records ${listed}.${differs ? " The form differs, and only the form counts." : ""}`;
  return tags.length ? [make("p", { class: differs ? "caution" : "quiet" }, text)] : [];
}

function thumbnail(photograph) {
  const { id, file, reason } = photograph, picture = drawPhotograph(photograph);
  // Someone who steers by voice says the words that they see, so the label holds them all.
  const label = [`View ${file.name}`, picture.textContent, reason && `Left out: ${reason}`].filter(Boolean).join(". ");
  const view = make("button",
    { id: `view-${id}`, type: "button", class: "thumbnail", "aria-label": label, "aria-pressed": photograph === current.viewed },
    picture, " ", reason && make("span", { class: "badge" }, "Left out"));
  const remover = make("button", { id: `remove-${id}`, type: "button", class: "remove", "aria-label": `Remove ${file.name}` }, "×");
  view.addEventListener("click", () => {
    current.viewed = photograph;
    showCase();
  });
  remover.addEventListener("click", () => remove(photograph));
  return make("li", {}, view, remover);
}

function showCase() {
  const { photographs, viewed } = current, focused = document.activeElement;
  byId("thumbnails").replaceChildren(...photographs.map(thumbnail));
  if (!focused.isConnected) (byId(focused.id) ?? chooser).focus();
  byId("viewed").hidden = !viewed;
  const caption = viewed && make("figcaption", {}, viewed.file.name, viewed.reason && make("strong", {}, sentence(viewed.reason)));
  byId("viewed").replaceChildren(...(viewed ? [drawPhotograph(viewed), caption] : []));
  showChanges();
}

function showChanges() {
  const notes = current.photographs.flatMap(tagNote), shown = byId("tag-notes");
  if (notes.map((note) => note.textContent).join("") !== shown.textContent) shown.replaceChildren(...notes); // It is read aloud.
  const answered = current.answerOf !== null, stale = answered && current.answerOf !== state();
  byId("outcome").classList.toggle("stale", stale);
  byId("print").hidden = !answered;
  if (answered) say(stale ? STALE : "");
}

async function read(photograph) {
  try {
    photograph.preview = await post("preview", [photograph.file], {}, current.reading.signal);
    if (photograph.reason) byId("upload-note").textContent = "";
    photograph.reason = null;
  } catch (error) {
    photograph.reason = error.message;
  }
  if (!current.photographs.includes(photograph)) return;
  for (const [field, value] of tagsOf(photograph).filter(([field]) => !field.value)) {
    field.value = value;
    current.filledBy.set(field, photograph);
  }
  if (photograph.reason) byId("upload-note").textContent = `“${photograph.file.name}” is left out: ${photograph.reason}`;
  showCase();
}

function add(files) {
  const room = MAX_IMAGES - current.photographs.length, excess = files.slice(room).map(({ name }) => name);
  byId("upload-note").textContent = excess.length ? `A case holds ${MAX_IMAGES} photographs. Not added: ${excess.join(", ")}.` : "";
  const added = files.slice(0, room).map((file) => ({ id: ++photographsAdded, file }));
  current.photographs.push(...added);
  current.viewed = added[0] ?? current.viewed;
  current.analysed = false;
  for (const photograph of added) photograph.read = read(photograph);
  if (current.answerOf === null) stopAnalysing();
  showCase();
}

function remove(photograph) {
  current.photographs = current.photographs.filter((other) => other !== photograph);
  if (current.viewed === photograph) current.viewed = current.photographs[0];
  for (const [field, source] of current.filledBy) if (source === photograph) field.value = "";
  byId("upload-note").textContent = "";
  showCase();
}

function stopAnalysing() {
  current.analysing.abort();
  current.analysing = new AbortController();
  current.answerOf = null;
  byId("answer").replaceChildren();
  say("");
}

function newCase() {
  stopAnalysing();
  current.reading.abort();
  current = emptyCase();
  byId("case").reset();
  byId("upload-note").textContent = "";
  showCase();
  chooser.focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function choose(files) {
  if (!files.length || dialog.open) return;
  if (current.analysed) {
    dialog.returnValue = "";
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    if (!dialog.returnValue) return;
    if (dialog.returnValue === "new") newCase();
  }
  add(files);
}

function bringIntoView() {
  const { top } = byId("outcome").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 3) byId("outcome").scrollIntoView();
}

/** The server's answer, or one that holds only an `error`. Each photograph learns its outline, or why it was left out. */
async function answerFor(readable, predict) {
  if (!readable.length) return { error: "no photograph could be read." };
  try {
    const answer = await predict("photographs");
    answer.photographs.forEach(({ error, outline, kind }, n) => {
      Object.assign(readable[n], { reason: error?.replace(/^no diagnosis: /, ""), outline, kind });
    });
    return answer;
  } catch (error) {
    return { error: error.message };
  }
}

async function analyse() {
  if (!current.photographs.length) {
    byId("upload-note").textContent = "Choose a photograph first.";
    return chooser.focus();
  }
  stopAnalysing();
  const { signal } = current.analysing;
  current.analysed = true;
  showChanges();
  say("Analysing…");
  bringIntoView();
  // Tags may yet fill the form. A photograph that was not read is tried again, since the server may have been busy.
  const retry = (photograph) => photograph.preview || signal.aborted || read(photograph);
  await Promise.all(current.photographs.map((photograph) => photograph.read.then(() => retry(photograph))));
  if (signal.aborted) return;

  const answerOf = state(), photographs = [...current.photographs], readable = photographs.filter(({ preview }) => preview);
  const values = fields.map((field) => ({ column: field.dataset.column, label: labelOf(field), value: field.value }));
  const patient = JSON.stringify(Object.fromEntries(values.map(({ column, value }) => [column, value])));
  const files = readable.map(({ file }) => file);
  const predict = (include) => post("predict", files, { patient, dicom_tags: "ignore", include }, signal);
  const answer = await answerFor(readable, predict);
  if (signal.aborted) return;

  current.answerOf = answerOf;
  showAnswer(answer, { photographs, values }, () => predict("heat_map"));
  if (current.viewed?.reason) current.viewed = current.photographs.find(({ outline }) => outline) ?? current.viewed;
  showCase();
  if (answerOf !== state()) return; // The user is at work on the form.
  byId("decision").focus({ preventScroll: true });
  bringIntoView();
}

byId("case").addEventListener("submit", (event) => {
  event.preventDefault();
  analyse();
});
for (const field of fields) {
  field.addEventListener("input", () => {
    current.filledBy.delete(field);
    showChanges();
  });
}
chooser.addEventListener("change", () => {
  choose([...chooser.files]);
  chooser.value = ""; // Or choosing the same file again would be no change.
});
byId("new-case").addEventListener("click", newCase);
byId("print").addEventListener("click", () => print());
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  choose([...event.dataTransfer.files]);
});
