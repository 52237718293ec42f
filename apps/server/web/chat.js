// The view of one conversation.

import { streamChat } from "./api.js";
import { button, byId, copyButton, element, notify } from "./dom.js";
import { showMarkdown } from "./markdown.js";
import { newConversation, saveConversation, settings } from "./storage.js";

const SAMPLING = ["temperature", "top_p", "top_k", "min_p", "repeat_penalty", "max_tokens", "seed"];
const REDRAW_MS = 50;
const SAVE_MS = 2000;

export let conversation = newConversation();
/** The AbortController of the answer under way. */
let running = null;

function save(which) {
  saveConversation(which);
  document.dispatchEvent(new Event("saved"));
}

/** Makes a change, and follows the end of the conversation unless the reader has scrolled away from it. */
function following(change) {
  const scroller = byId("scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function fill(view, { role, content, reasoning_content: reasoning, note }) {
  const text = view.querySelector(".text");
  if (role === "user") text.textContent = content;
  else showMarkdown(text, content);
  view.querySelector("details").hidden = !reasoning;
  view.querySelector("summary").textContent = content || note ? "Reasoning" : "Reasoning…";
  view.querySelector(".reasoning").textContent = reasoning ?? "";
  view.querySelector(".note").textContent = note ?? "";
}

function edit(view, index) {
  const message = conversation.messages[index];
  const isQuestion = message.role === "user";
  const input = element("textarea", { value: message.content, ariaLabel: "Edit the message", required: true });
  const later = conversation.messages.length - index - 1;
  const label = !isQuestion ? "Save" : later > 1 ? `Send, and replace the ${later} later messages` : "Send";
  const close = () => {
    show();
    byId("messages").children[index].querySelector("footer button").focus();
  };
  const form = element("form", {}, input, button("Cancel", close), element("button", { className: "filled" }, label));
  form.onsubmit = (event) => {
    event.preventDefault();
    if (isQuestion) return ask(conversation.messages.slice(0, index), input.value);
    message.content = input.value;
    save(conversation);
    close();
  };
  submitOnEnter(input);
  form.addEventListener("keydown", (event) => event.key === "Escape" && close());
  view.replaceChildren(form);
  input.focus();
}

function messageView(message, index, all) {
  const isQuestion = message.role === "user";
  const view = element("article", { className: message.role, ariaLabel: isQuestion ? "You" : "Answer" });
  const isLastAnswer = !isQuestion && index === all.length - 1;
  const actions = [
    button("Edit", () => edit(view, index)),
    copyButton(() => message.content),
    isLastAnswer && button("Regenerate", () => answer(all.slice(0, index))),
  ];
  view.append(
    element("details", {}, element("summary"), element("div", { className: "reasoning" })),
    element("div", { className: "text", dir: "auto" }),
    element("footer", {}, ...(running ? [] : actions), element("span", { className: "note" })),
  );
  fill(view, message);
  return view;
}

function show() {
  const views = conversation.messages.map(messageView);
  const unfolded = [...byId("messages").children].map((view) => view.querySelector("details")?.open);
  views.forEach((view, index) => (view.querySelector("details").open = Boolean(unfolded[index])));
  const welcome = element("p", { className: "welcome" }, "What shall we work on?");
  following(() => byId("messages").replaceChildren(...(views.length ? views : [welcome])));
  byId("messages").ariaBusy = String(Boolean(running));
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function requestFor(messages) {
  const system = settings.system ? [{ role: "system", content: settings.system }] : [];
  const sent = messages.map(({ role, content, reasoning_content }) => ({ role, content, reasoning_content }));
  const request = { model: byId("model").value, messages: [...system, ...sent] };
  for (const name of SAMPLING) if (settings[name]) request[name] = Number(settings[name]);
  return request;
}

function describe({ predicted_n: tokens, predicted_per_second: speed, cache_n: cached, prompt_n: fresh }) {
  return `${tokens} tokens at ${speed.toFixed(1)}/s · ${cached} of ${cached + fresh} in the prompt cached`;
}

/** Streams the answer to these messages. Returns false if none came, and the conversation is then as it was. */
async function answer(messages) {
  const own = conversation;
  const before = own.messages;
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  const control = (running = new AbortController());
  own.messages = [...messages, reply];
  notify();
  show();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  byId("input").focus();
  const view = byId("messages").lastElementChild;
  const hasAnswer = () => Boolean(reply.content || reply.reasoning_content || reply.note);
  let isStale = false;
  const timers = [
    setInterval(() => {
      if (isStale) following(() => fill(view, reply));
      isStale = false;
    }, REDRAW_MS),
    setInterval(() => hasAnswer() && save(own), SAVE_MS),
  ];
  try {
    let cut = "";
    for await (const { choices: [choice], timings } of streamChat(requestFor(messages), control.signal)) {
      reply.content += choice?.delta.content ?? "";
      reply.reasoning_content += choice?.delta.reasoning_content ?? "";
      if (choice?.finish_reason === "length") cut = "Cut off at the limit · ";
      if (timings) reply.note = cut + describe(timings);
      isStale = true;
    }
  } catch (error) {
    if (!control.signal.aborted) notify(error.message);
    if (hasAnswer()) reply.note = control.signal.aborted ? "Stopped" : "Broken off";
  }
  timers.forEach(clearInterval);
  if (hasAnswer()) save(own);
  else own.messages = before;
  if (running === control) {
    running = null;
    show();
    byId("announcement").textContent = reply.content;
  }
  return hasAnswer();
}

/** A question that gets no answer goes back to the box, so that it is not lost. */
async function ask(earlier, content) {
  const isAnswered = await answer([...earlier, { role: "user", content }]);
  if (!isAnswered) byId("input").value = content + byId("input").value;
}

/** A phone's keyboard has no Shift+Enter, so there Enter starts a new line. */
function submitOnEnter(input) {
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    input.form.requestSubmit();
  });
}

export function openConversation(next) {
  running?.abort();
  running = null;
  conversation = next;
  byId("messages").replaceChildren();
  show();
  byId("input").focus();
}

export function startChat() {
  const input = byId("input");
  submitOnEnter(input);
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const content = input.value;
    if (running || !content.trim()) return;
    input.value = "";
    ask(conversation.messages, content);
  };
  const stop = () => {
    running?.abort();
    input.focus();
  };
  byId("stop").onclick = stop;
  document.addEventListener("keydown", (event) => event.key === "Escape" && running && !byId("settings").open && stop());
  show();
}
