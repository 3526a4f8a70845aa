const ROWS_AT_ONCE = 200;

const { noun, rows } = await pageData("listing");
const table = document.querySelector("table.listed");
const classes = [...table.tHead.rows[0].cells].map((header) => header.className);
const searched = rows.map((row) => row.join("\n").toLowerCase());
const [body] = table.tBodies;
const choices = document.querySelectorAll("button[data-only]");
let matching = rows;
let only = "";

function showMore() {
  const next = matching.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE);
  const cell = (text, at) => element("td", { className: classes[at], title: text }, text);
  body.append(...next.map((row) => element("tr", {}, ...row.map(cell))));
  byId("more").hidden = body.rows.length === matching.length;
  const part = byId("more").hidden ? "" : `; the first ${body.rows.length.toLocaleString("en")} are shown`;
  byId("count").textContent = `${matching.length.toLocaleString("en")} of ${counted(rows.length, noun)}${part}`;
}

function filter() {
  const matches = matcher(byId("filter").value);
  const isChosen = (row) => !only || row.some((text) => text === only || text.startsWith(`${only}+`));
  matching = rows.filter((row, at) => matches(searched[at]) && isChosen(row));
  for (const choice of choices) choice.ariaPressed = choice.dataset.only === only;
  body.replaceChildren();
  showMore();
}

function refilter() {
  filter();
  address.set({ filter: byId("filter").value, only });
}

byId("more").onclick = showMore;
byId("wrap").onchange = ({ target }) => table.classList.toggle("wrapped", target.checked);
byId("filter").oninput = refilter;
for (const choice of choices)
  choice.onclick = () => {
    only = only === choice.dataset.only ? "" : choice.dataset.only;
    refilter();
  };
address.follow((values) => {
  byId("filter").value = values.filter ?? "";
  only = values.only ?? "";
  filter();
});
