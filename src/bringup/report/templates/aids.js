/** A long page lists its sections under the verdict. */
function listSections() {
  const LEAST_SECTIONS = 5;
  const headings = [...document.querySelectorAll("section > h2:not([id]), .toolbar > h2")];
  if (headings.length < LEAST_SECTIONS) return;
  const link = (heading) => {
    const onclick = () => {
      address.remember();
      heading.closest("section").scrollIntoView();
      Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
    };
    return element("button", { className: "link", onclick }, heading.dataset.short ?? heading.textContent);
  };
  document.querySelector("div.banner")?.after(element("nav", { ariaLabel: "Sections" }, ...headings.map(link)));
}

/** Phones and Macs hide scroll bars, so a table that is cut off says so. */
function hintAtHiddenColumns() {
  for (const box of document.querySelectorAll(".scroll, .pane")) {
    const hint = element("p", { className: "sideways quiet small", hidden: true }, "Scroll sideways for more columns →");
    box.before(hint);
    const sizes = new ResizeObserver(() =>
      requestAnimationFrame(() => (hint.hidden = box.scrollWidth <= box.clientWidth + 1)),
    );
    for (const part of [box, ...box.children]) sizes.observe(part);
  }
}

/** A browser would break a line after the hyphens of an option. */
function keepOptionsWhole() {
  const OPTION = /((?<![\w-])--[a-z][a-z\d-]{0,30})/;
  for (const parent of document.querySelectorAll("p, li, dd, p > code, .sentence"))
    for (const node of [...parent.childNodes]) {
      const parts = node.nodeType === Node.TEXT_NODE ? node.data.split(OPTION) : [];
      if (parts.length > 1)
        node.replaceWith(...parts.map((part, at) => (at % 2 ? element("span", { className: "whole" }, part) : part)));
    }
}

listSections();
hintAtHiddenColumns();
keepOptionsWhole();
