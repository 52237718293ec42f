// The view of the models: their devices, their memory, their caches and their speeds.

import { get } from "./api.js";
import { byId, element } from "./dom.js";

const POLL_MS = 1000;

let previous = null;

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(count || 1) / 10), 4);
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const badge = (text, isBad) => element("span", { className: isBad ? "badge bad" : `badge ${text}` }, text);

function figures(pairs) {
  const figure = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl", {}, ...pairs.map(figure));
}

function deviceView(device) {
  const used = device.weight_bytes + device.cache_bytes + device.scratch_bytes;
  const parts = ["weight", "cache", "scratch"].map((kind) => {
    const part = element("span", { className: kind });
    part.style.width = `${(100 * device[`${kind}_bytes`]) / (device.memory_bytes || used)}%`;
    return part;
  });
  const key = (kind, name) => element("span", { className: `key ${kind}` }, `${name} ${bytes(device[`${kind}_bytes`])}`);
  const state = device.state === "lost" ? badge("lost", true) : device.worker && badge("connected");
  return element(
    "li",
    {},
    element("h3", {}, device.name, state, element("span", { className: "layers" }, `Layers: ${device.layers || "none"}`)),
    element("p", { className: "hint" }, [device.description, device.worker].filter(Boolean).join(" · ")),
    element("div", { className: "bar" }, ...parts),
    element("p", { className: "hint" }, key("weight", "Weights"), key("cache", "Cache"), key("scratch", "Scratch"),
      `of ${bytes(device.memory_bytes)}`),
  );
}

function modelView(model, earlier, seconds) {
  const title = element("h2", {}, model.name, model.trouble ? badge("in trouble", true) : badge(model.state));
  if (model.state !== "loaded") return element("section", {}, title);
  const growth = (count) => (earlier?.state === "loaded" ? Math.max(count(model) - count(earlier), 0) : 0);
  const rate = (count) => `${compact(growth(count) / seconds)} tokens/s`;
  const common = [
    ["Requests now", String(model.requests)],
    ["Reading now", rate((each) => each.computed_tokens - each.generated_tokens)],
    ["Tokens read", compact(model.prompt_tokens)],
  ];
  const generating = [
    ["Writing now", rate((each) => each.generated_tokens)],
    ["First token, mean", model.first_tokens ? `${(model.first_token_seconds / model.first_tokens).toFixed(2)} s` : "–"],
    ["Cache hits", percent(model.cached_tokens, model.prompt_tokens)],
    ["Cache in use", bytes(model.cache_used_bytes)],
    ["Drafts accepted", percent(model.accepted_tokens, model.drafted_tokens)],
  ];
  const facts = [model.architecture, `${compact(model.parameters)} parameters`, model.file_type, `context ${model.context}`];
  return element(
    "section",
    {},
    title,
    element("p", { className: "hint" }, facts.join(" · ")),
    model.trouble && element("p", { className: "trouble" }, model.trouble),
    figures(model.task === "generate" ? [...common, ...generating] : common),
    element("ul", {}, ...model.devices.map(deviceView)),
  );
}

export async function refreshStatus() {
  const view = byId("status");
  if (view.hidden || document.hidden) return;
  try {
    const { version, models } = await get("status");
    const time = performance.now();
    const seconds = (time - (previous?.time ?? 0)) / 1000;
    const earlier = (model) => previous?.models.find((each) => each.name === model.name);
    const loadedFirst = models.toSorted((a, b) => (a.state === "unloaded") - (b.state === "unloaded"));
    const sections = loadedFirst.map((model) => modelView(model, earlier(model), seconds));
    view.replaceChildren(...sections, element("p", { className: "hint" }, `Keel ${version}`));
    previous = { time, models };
  } catch (error) {
    view.replaceChildren(element("p", { className: "trouble" }, error.message));
  }
}

export async function watchStatus() {
  await refreshStatus();
  setTimeout(watchStatus, POLL_MS);
}
