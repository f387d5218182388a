const form = document.querySelector("form");
const inputs = [...form.querySelectorAll("[data-name]")];
const zones = [...form.querySelectorAll(".drop")];
const columns = JSON.parse(form.dataset.columns);
const answer = document.getElementById("answer");
let latest = 0; // An answer is shown only if the form has not changed since its request.

// Names and answers enter the page only here and in say(), as text.
function add(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function say(text, kind = "") {
  Object.assign(document.getElementById("message"), { textContent: text, className: kind });
}

function forget() {
  answer.hidden = true;
  say("");
  return ++latest;
}

function percent(confidence) {
  return `${(100 * confidence).toFixed(1)}%`;
}

function show(row) {
  const body = answer.querySelector("tbody");
  body.replaceChildren();
  for (const name of columns) {
    const line = add(body, "tr");
    add(line, "td", name);
    const classes = add(line, "td");
    add(classes, "strong", row[name]);
    for (let rank = 2; `${name}_${rank}` in row && !columns.includes(`${name}_${rank}`); rank++) {
      add(classes, "small", `or ${row[`${name}_${rank}`]}, ${percent(row[`${name}_${rank}_confidence`])}`);
    }
    const confidence = add(line, "td", percent(row[`${name}_confidence`]));
    if (row[`${name}_review`] === true) {
      line.className = "review";
      add(confidence, "small", "to review");
    }
  }
  answer.querySelector("pre").textContent = JSON.stringify(row, null, 2);
  answer.hidden = false;
  if (row.unfamiliar === true) say("This is unlike what the model was trained on, so do not rely on these answers.", "warning");
  else say("");
}

async function classify() {
  const request = forget();
  const body = new FormData();
  for (const input of inputs) {
    for (const value of input.files ?? [input.value]) body.append(input.dataset.name, value);
  }
  const key = document.getElementById("key");
  say("Classifying…");
  try {
    const headers = key ? { Authorization: `Bearer ${key.value.trim()}` } : {};
    const response = await fetch("classify", { method: "POST", body, headers });
    const reply = await response.json();
    if (request !== latest) return;
    if (response.ok) show(reply);
    else say(reply.detail, "error");
  } catch {
    if (request === latest) say("The server gave no answer. See whether it is still running.", "error");
  }
}

function preview(zone, files) {
  const previews = zone.querySelector(".previews");
  for (const old of previews.children) URL.revokeObjectURL(old.src);
  previews.replaceChildren();
  for (const file of files) Object.assign(add(previews, "img"), { src: URL.createObjectURL(file), alt: file.name });
}

function chosen(zone) {
  const { files } = zone.querySelector("input");
  preview(zone, files);
  forget();
  if (files.length) form.requestSubmit();
}

function highlight(zone) {
  for (const other of zones) other.classList.toggle("over", other === zone);
}

// With one place for photos, the whole page takes a drop.
function zoneUnder(event) {
  return zones.length === 1 ? zones[0] : event.target.closest?.(".drop");
}

for (const zone of zones) zone.addEventListener("change", () => chosen(zone));
document.addEventListener("dragleave", () => highlight(null));
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  highlight(zoneUnder(event));
});
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  highlight(null);
  const zone = zoneUnder(event);
  if (!zone) return;
  zone.querySelector("input").files = event.dataTransfer.files;
  chosen(zone);
});
form.addEventListener("input", forget);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  classify();
});
form.addEventListener("reset", (event) => {
  event.preventDefault(); // The key stays.
  for (const input of inputs) input.value = "";
  for (const zone of zones) preview(zone, []);
  forget();
});
