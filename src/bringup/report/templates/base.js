"use strict";

const colours = {
  accent: "#2563eb",
  good: "#15803d",
  warn: "#d97706",
  bad: "#c62828",
  quiet: "#98a2b3",
  time: "#7c3aed",
};

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Children that are strings become text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** What `page_data` in html.py put into the page. */
async function pageData(id) {
  const { type, textContent } = byId(id);
  if (type === "application/json") return JSON.parse(textContent);
  const text = atob(textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function showNumber(value, digits = 3) {
  if (value === null) return "-";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6)
    ? Number(value.toPrecision(digits)).toExponential()
    : String(Number(value.toPrecision(digits)));
}

function showTime(microseconds) {
  if (microseconds === null) return "-";
  const [unit, size] = microseconds >= 1e6 ? ["s", 1e6] : microseconds >= 1e3 ? ["ms", 1e3] : ["us", 1];
  return `${showNumber(microseconds / size, 4)} ${unit}`;
}

/** A test of whether a text, in lower case, holds every word that was typed. */
function matcher(typed) {
  const words = typed.toLowerCase().split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
}

/** Runs the action that is named after the key, and leaves the browser's own shortcuts alone. */
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.target !== target || !actions[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/** What the reader has chosen, kept after the "#" so that a link shows the same. */
const address = {
  pending: {},
  timer: null,

  /** Calls back with the address's values, at once and whenever the reader changes it. */
  follow(restore) {
    const read = () => restore(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
    addEventListener("hashchange", read);
    read();
  },

  /** Before a jump within the page, so that the browser's Back returns from it. */
  remember() {
    if (location.protocol !== "about:") history.pushState(null, "", location.href);
  },

  /** An empty value is removed. Browsers refuse a rapid series of changes, so they are written together. */
  set(values) {
    if (location.protocol === "about:") return; // a notebook's frame has no address
    Object.assign(this.pending, values);
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      const all = { ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...this.pending };
      history.replaceState(
        null,
        "",
        `#${new URLSearchParams(Object.entries(all).filter(([, value]) => value !== ""))}`,
      );
      this.pending = {};
    }, 100);
  },
};

/** Ties the <details> with a `data-KEY` to the address. Returns what opens one and brings it into view. */
function linkedDetails(key) {
  const all = [...document.querySelectorAll(`details[data-${key}]`)];
  function show(value) {
    const found = all.find((details) => details.dataset[key] === value);
    if (!found) return;
    found.open = true;
    found.scrollIntoView();
    found.firstElementChild.focus({ preventScroll: true });
  }
  function reveal(value) {
    address.remember();
    show(value);
    address.set({ [key]: value });
  }
  for (const details of all)
    details.firstElementChild.onclick = () => address.set({ [key]: details.open ? "" : details.dataset[key] });
  for (const link of document.querySelectorAll(`a[data-${key}]`))
    link.onclick = (event) => {
      event.preventDefault();
      reveal(link.dataset[key]);
    };
  address.follow((values) => show(values[key]));
  return reveal;
}
