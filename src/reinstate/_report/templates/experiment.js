"use strict";
const BLANK_MS = 400; // between trials, so that a double press does not answer the next one
const KEYS = { a: "A", b: "B", arrowleft: "A", arrowright: "B" };
const element = (id) => document.getElementById(id);
const { name, segments, lists } = JSON.parse(element("data").textContent);

let participant = null;
let progress = null; // the answers so far, and how often the next trial has been shown
let shownAt = null; // null while no answer is taken
let timer = null;

// A browser may forbid storage, or have none left.
function withStorage(action) {
  try {
    return action();
  } catch {
    element("unkept").hidden = false;
    return null;
  }
}

const progressKey = () => `reinstate ${name} ${participant}`;
const sessionKey = `reinstate ${name}`;
const keep = () => withStorage(() => localStorage.setItem(progressKey(), JSON.stringify(progress)));
const list = () => lists[participant - 1];

function show(screen) {
  clearTimeout(timer);
  shownAt = null;
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  element(screen).querySelector("h1").focus();
  scrollTo(0, 0);
}

function open(number) {
  participant = number;
  progress = withStorage(() => JSON.parse(localStorage.getItem(progressKey()))) ?? { answers: [], showings: 0 };
  withStorage(() => sessionStorage.setItem(sessionKey, number));
}

function begin() {
  const number = Number(element("participant").value.normalize("NFKC"));
  if (!Number.isInteger(number) || number < 1 || number > lists.length) {
    element("problem").textContent = `Please enter the number that you were given, from 1 to ${lists.length}.`;
    return;
  }
  element("problem").textContent = "";
  open(number);
  // If this number has answers already, say so before more are added.
  progress.answers.length ? stop() : next();
}

function next() {
  const done = progress.answers.length;
  if (done === list().length) return stop();
  show("trial");
  element("trial").classList.add("blank");
  element("progress").textContent = `Participant ${participant}, pair ${done + 1} of ${list().length}`;
  timer = setTimeout(() => {
    list()[done].forEach((segment, slot) => (element("AB"[slot]).querySelector("span").textContent = segments[segment]));
    element("trial").classList.remove("blank");
    progress.showings += 1;
    keep();
    shownAt = performance.now();
  }, BLANK_MS);
}

function answer(response, event, input) {
  if (shownAt === null || event.timeStamp < shownAt) return;
  progress.answers.push([response, Math.round(event.timeStamp - shownAt), input, progress.showings]);
  progress.showings = 0;
  keep();
  next();
}

function stop() {
  const done = progress.answers.length;
  const finished = done === list().length;
  element("end").querySelector("h1").textContent = finished ? "Thank you" : "Paused";
  element("state").textContent =
    `Participant ${participant} has answered ${done} of ${list().length} pairs.` +
    (finished ? " Please save your answers, and give the file to the researcher." : "");
  element("resume").hidden = finished;
  element("save").hidden = done === 0;
  element("save").classList.toggle("main", finished);
  element("erasing").open = false;
  show("end");
}

// A spreadsheet would run a cell such as =1+1, unless an apostrophe marks it as text.
const cell = (text) => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;

function save() {
  const rows = progress.answers.map((given, k) => [participant, k + 1, ...list()[k].map((at) => cell(segments[at])), ...given]);
  const lines = ["participant,order,segment_a,segment_b,response,rt_ms,input,showings", ...rows.map((row) => row.join(","))];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
  link.download = `participant-${participant}.csv`;
  link.click();
}

function leave() {
  participant = null;
  withStorage(() => sessionStorage.removeItem(sessionKey));
  element("participant").value = "";
  show("start");
}

function erase() {
  withStorage(() => localStorage.removeItem(progressKey()));
  leave();
}

for (const [id, action] of Object.entries({ begin, pause: stop, resume: next, save, leave, erase })) {
  element(id).addEventListener("click", action);
}
for (const label of "AB") {
  element(label).addEventListener("click", (event) => answer(label, event, event.pointerType || "key"));
}
element("participant").addEventListener("keydown", (event) => event.key === "Enter" && begin());
addEventListener("keydown", (event) => {
  // A keyboard without Latin letters has the keys in their usual places.
  const key = /^[\0-\x7f]+$/.test(event.key) ? event.key : event.code.replace("Key", "");
  const response = KEYS[key.toLowerCase()];
  if (response && !(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) answer(response, event, "key");
});
// The same list is open in another tab, whose answers this one must not replace.
addEventListener("storage", (event) => {
  if (event.key !== progressKey()) return;
  open(participant);
  stop();
});

const reloaded = withStorage(() => Number(sessionStorage.getItem(sessionKey)));
const linked = new URLSearchParams(location.search).get("participant");
if (reloaded && (linked === null || Number(linked) === reloaded)) {
  open(reloaded);
  next();
} else {
  element("participant").value = linked ?? "";
  show("start");
}
