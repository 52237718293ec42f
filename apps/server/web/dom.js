// Building elements. A string always becomes text, and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (label, onclick) => element("button", { type: "button", onclick }, label);

/** Shows a failure until the next call. */
export function notify(message = "") {
  byId("notice").textContent = message;
}

/** A button that copies what `text()` returns. Browsers allow that only on loopback and over HTTPS. */
export function copyButton(text) {
  if (!navigator.clipboard) return null;
  const copy = button("Copy", async () => {
    copy.textContent = await navigator.clipboard.writeText(text()).then(() => "Copied", () => "Not allowed");
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  return copy;
}
