// Shows an answer: the decision and its reasons, then the figures, then what it was made from.

import { byId, make, model, sentence } from "./common.js";
import { HEAT_COLOURS, drawHeatMap, drawPhotograph, heatRange } from "./pictures.js";

// The API's terse warnings, in a clinician's words. Any other is shown as it comes.
const WARNINGS = new Map([
  ["members disagree", "The model’s networks favour different diagnoses, so the order below is uncertain."],
  ["the photographs disagree", "Taken one at a time, the photographs get different answers."],
  ["leaky", "This model was checked on lesions that it had trained on, so it may miss more cancers than it says."],
]);
const KINDS = { dermoscopy: "Taken for a dermoscopy image", clinical: "Taken for a clinical close-up" };
const UNFAMILIAR = "unfamiliar: ";
const LEFT_OUT = /^photograph \d+ was left out/;

const items = (texts) => texts.map((text) => make("li", {}, sentence(text)));
const nameOf = (code) => model.names[code];

/** To two figures. The model cannot tell shares under `least` apart. */
function percent(share, least = 0.01) {
  if (share < least) return `<${100 * least}%`;
  return share > 0.99 ? ">99%" : `${(100 * share).toPrecision(2)}%`;
}

/** The decision's tone, its title and the reasons for it. */
function verdictOf(answer, photographs) {
  if (answer.error) {
    const own = photographs.map(({ file, reason }) => (photographs.length > 1 ? `“${file.name}”: ${reason}` : reason));
    const causes = photographs.every(({ reason }) => reason) ? own : [answer.error];
    return ["none", "No answer", [...causes, "The lesion was not assessed, so this does not clear it."]];
  }
  if (answer.refer === null) return ["none", "No advice on referral", ["This model knows no malignant diagnosis."]];
  if (answer.refer) {
    return ["refer", answer.unfamiliar ? "Refer: unfamiliar image" : "Refer to a specialist", answer.reasons];
  }
  return ["clear", "No referral suggested", [
    "The probability of malignancy is under the model’s threshold.",
    "This does not rule out cancer. Refer if the history or examination is of concern.",
  ]];
}

function showWarnings(answer, photographs) {
  const given = answer.warnings.filter((text) => !text.startsWith(UNFAMILIAR) && !LEFT_OUT.test(text));
  const doubts = answer.warnings.filter((text) => text.startsWith(UNFAMILIAR)).map((text) => text.slice(UNFAMILIAR.length));
  byId("warnings").append(...items([
    ...(answer.unfamiliar ? [[...doubts, "The figures below are unreliable."].map(sentence).join(" ")] : []),
    ...photographs.filter(({ reason }) => reason).map(({ file, reason }) => `“${file.name}” was left out: ${reason}`),
    ...given.map((text) => WARNINGS.get(text.split(":")[0]) ?? text),
  ]));
}

function showRisk({ malignant_probability: risk, refer_threshold: threshold }) {
  if (risk === null) return byId("risk").remove();
  const least = threshold !== null && threshold < 0.01 ? 0.0001 : 0.01; // The two must read as different.
  byId("risk-value").textContent = percent(risk, least);
  byId("risk-bar").style.width = `${100 * risk}%`;
  const mark = byId("threshold");
  mark.hidden = threshold === null;
  byId("rescaled").hidden = !mark.hidden;
  if (mark.hidden) return;
  mark.textContent = `Referral threshold ${percent(threshold, least)}`;
  mark.style.left = `${100 * threshold}%`;
  mark.classList.toggle("high", threshold > 0.5);
}

function showDiagnoses({ probabilities, plausible, prediction }) {
  const ranked = Object.keys(probabilities).sort((a, b) => probabilities[b] - probabilities[a]);
  byId("probabilities").append(...ranked.map((code) => {
    const kind = model.malignant.includes(code) ? "malignant" : "benign", bar = make("span", { class: `bar ${kind}` });
    bar.style.width = `${100 * probabilities[code]}%`;
    return make("tr", {},
      make("th", { scope: "row" }, nameOf(code).replace(/^./, (first) => first.toUpperCase())),
      make("td", {}, bar, make("span", { class: "unseen" }, kind)),
      make("td", { class: "number" }, percent(probabilities[code])));
  }));
  byId("differential").textContent = ranked.filter((code) => plausible.includes(code)).map(nameOf).join("; ");
  if (prediction !== ranked[0]) {
    byId("prediction").textContent = `The predicted diagnosis, which ignores how common each one is, is ${nameOf(prediction)}.`;
  }
}

function showSources(answer, { photographs, values }) {
  const used = photographs.filter(({ reason }) => !reason), known = values.filter(({ value }) => value);
  const counted = `${used.length} of ${photographs.length} photographs`;
  const patient = known.length ? known.map(({ label, value }) => `${label}: ${value}`) : ["no patient values"];
  if (!answer.error) {
    const parts = patient.flatMap((text) => [" · ", make("span", {}, text)]);
    byId("summary").append(`For ${photographs.length > 1 ? counted : used[0].file.name}`, ...parts);
  }
  byId("used").append(...photographs.map((photograph) => {
    const note = make("small", {}, photograph.reason ? "Left out" : KINDS[photograph.kind]);
    return make("li", {}, drawPhotograph(photograph), make("span", {}, photograph.file.name, note));
  }));
  const record = [
    ...values.map(({ label, value }) => [label, value || "not known"]),
    ["Model version", model.version],
    ["Date", new Date().toLocaleString("en-GB", { dateStyle: "long", timeStyle: "short" })],
  ];
  byId("record").append(...record.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
}

/** `askForHeat` gives the same case's answer with a heat map. */
function offerHeatMap(photographs, askForHeat) {
  const [button, status, figure] = ["draw-heat", "heat-status", "heat-map"].map(byId);
  button.addEventListener("click", async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = true; // A button that is truly disabled would drop the keyboard's focus.
    status.textContent = "Drawing the heat map…";
    try {
      const { heat_map: heat, prediction, photograph: number } = await askForHeat();
      const photograph = photographs.filter(({ preview }) => preview)[number - 1], scale = byId("heat-scale");
      byId("heat-pair").append(drawPhotograph({ ...photograph, outline: null }), drawHeatMap(photograph, heat));
      byId("heat-class").textContent = nameOf(prediction);
      for (const [side, colour] of Object.entries(HEAT_COLOURS)) scale.style.setProperty(`--${side}`, colour);
      scale.firstChild.textContent = `−${heatRange(heat)} against`;
      scale.lastChild.textContent = `+${heatRange(heat)} for`;
      status.textContent = "";
      figure.hidden = false;
      if (document.activeElement === button) figure.focus();
      button.hidden = true;
    } catch (error) {
      status.textContent = `No heat map: ${error.message}`;
      button.ariaDisabled = null;
    }
  });
}

/** `sources` holds the photographs and values that were sent. An answer may hold nothing but an `error`. */
export function showAnswer(answer, sources, askForHeat) {
  byId("answer").replaceChildren(byId("answer-parts").content.cloneNode(true));
  const [tone, title, reasons] = verdictOf(answer, sources.photographs);
  byId("verdict").className = tone;
  byId("decision").textContent = title;
  byId("reasons").append(...items(reasons));
  showSources(answer, sources);
  if (answer.error) return ["risk", "diagnoses", "heat"].forEach((id) => byId(id).remove());
  showWarnings(answer, sources.photographs);
  showRisk(answer);
  showDiagnoses(answer);
  offerHeatMap(sources.photographs, askForHeat);
}
