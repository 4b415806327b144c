// Builds pages from nodes. Text only ever becomes a text node, so nobody's words are read as HTML.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export function show(...nodes) {
  const screen = document.getElementById("screen");
  screen.replaceChildren(...nodes.flat().filter(Boolean));
  window.scrollTo(0, 0);
  // A screen reader, and the Tab key, then start from the new heading.
  const heading = screen.querySelector("h1");
  if (heading) Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
}

export function notify(text) {
  document.getElementById("notice").textContent = text;
}

export function submitted(form) {
  return new Promise((resolve) =>
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      resolve(new FormData(form));
    }),
  );
}
