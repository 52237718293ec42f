// Turns a model's Markdown into elements. The text is untrusted, so markdown-it only parses it: HTML stays text,
// and an image becomes a link, which loads nothing until it is followed.

import { copyButton, element } from "./dom.js";

const parser = markdownit({ html: false, linkify: true, breaks: true });
parser.linkify.set({ fuzzyLink: false }); // Or a file such as main.py would be a link.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

const MOST_HIGHLIGHTED = 50_000;

const link = (href, ...children) =>
  element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...children);

function codeBlock({ info, content }) {
  const [language] = info.trim().split(/\s/);
  const code = element("code", {}, content);
  if (/^\w/.test(language) && hljs.getLanguage(language)?.contains && content.length < MOST_HIGHLIGHTED) {
    code.innerHTML = hljs.highlight(language, content, true).value; // It escapes the text.
  }
  const caption = element("figcaption", {}, element("span", {}, language), copyButton(() => content));
  return element("figure", {}, caption, element("pre", { tabIndex: 0 }, code));
}

function open(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const made = element(token.hidden ? "span" : token.tag);
  if (token.attrGet("start")) made.start = token.attrGet("start");
  made.style.textAlign = token.attrGet("style")?.split(":")[1] ?? "";
  return made;
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "fence":
    case "code_block":
      return codeBlock(token);
    case "code_inline":
      return element("code", {}, token.content);
    case "image":
      return link(token.attrGet("src"), `Image: ${token.content}`);
    case "softbreak":
    case "hardbreak":
    case "hr":
      return element(token.tag);
    default:
      return token.content;
  }
}

function build(tokens) {
  const parents = [document.createDocumentFragment()];
  for (const token of tokens) {
    if (token.nesting > 0) parents.push(parents.at(-1).appendChild(open(token)));
    else if (token.nesting < 0) parents.pop();
    else parents.at(-1).append(leaf(token));
  }
  return parents[0];
}

/** Replaces only the blocks that have changed, so that a selection outlasts a growing answer. */
export function showMarkdown(container, text) {
  const blocks = [...build(parser.parse(text, {})).children];
  const same = blocks.findIndex((block, index) => !block.isEqualNode(container.children[index]));
  const kept = same < 0 ? blocks.length : same;
  for (const old of [...container.children].slice(kept)) old.remove();
  container.append(...blocks.slice(kept));
}
