// Task and model text only ever reaches the page through textContent.
const PAGE = 10;
const byId = (id) => document.getElementById(id);
const flips = JSON.parse(byId("flip-data").textContent).map((row) => {
  const [side, exam, id, prompt, label, before, after, beforeNote, afterNote] = row;
  return { side, exam, id, prompt, label, before, after, beforeNote, afterNote };
});
let limit = PAGE;

function matches(flip, words) {
  flip.text ??= [flip.id, flip.prompt, flip.label, flip.before, flip.after].join("\n").toLowerCase();
  return words.every((word) => flip.text.includes(word));
}

function rowOf(flip) {
  const row = byId("flip-row").content.cloneNode(true);
  for (const slot of row.querySelectorAll("[data-slot]")) slot.textContent = flip[slot.dataset.slot];
  row.querySelector("[data-slot=side]").classList.add(flip.side === "won" ? "good" : "bad");
  return row;
}

function show() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [side, exam] = [byId("side").value, byId("exam").value];
  const found = flips.filter(
    (flip) => (!side || flip.side === side) && (!exam || flip.exam === exam) && matches(flip, words),
  );
  const shown = found.slice(0, limit);
  byId("flip-rows").replaceChildren(...shown.map(rowOf));
  byId("found").textContent = found.length
    ? `Showing ${shown.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}`
    : "No task matches";
  byId("more").hidden = shown.length === found.length;
}

byId("filters").addEventListener("input", () => {
  limit = PAGE;
  show();
});
byId("more").addEventListener("click", () => {
  limit += 10 * PAGE;
  show();
});
show();
