// Joins the views, the list of conversations and the settings.

import { get } from "./api.js";
import { conversation, openConversation, startChat } from "./chat.js";
import { button, byId, element, notify } from "./dom.js";
import { refreshStatus, watchStatus } from "./status.js";
import { deleteConversation, listConversations, newConversation, saveSettings, settings } from "./storage.js";

function showSidebar(isOpen) {
  byId("toggle-sidebar").ariaExpanded = String(document.body.classList.toggle("with-sidebar", isOpen));
  if (isOpen) byId("new-chat").focus();
}

function showView() {
  const current = location.hash === "#status" ? "status" : "chat";
  for (const name of ["chat", "status"]) {
    byId(name).hidden = name !== current;
    byId(`${name}-link`).ariaCurrent = name === current ? "page" : null;
  }
  refreshStatus();
}

function choose(next) {
  location.hash = "";
  showView();
  showSidebar(false);
  openConversation(next);
  showConversations();
}

function showConversations() {
  const items = listConversations().map((each) => {
    const title = each.messages[0].content.slice(0, 80);
    const open = button(title, () => choose(each.id === conversation.id ? conversation : each));
    open.ariaCurrent = each.id === conversation.id ? "true" : null;
    const remove = button("×", () => {
      if (!confirm(`Delete "${title}"?`)) return;
      deleteConversation(each.id);
      if (each.id === conversation.id) openConversation(newConversation());
      showConversations();
    });
    remove.ariaLabel = `Delete ${title}`;
    return element("li", {}, open, remove);
  });
  byId("conversations").replaceChildren(...items);
}

async function showModels() {
  try {
    const { data } = await get("v1/models");
    // The task of a model that is not loaded is not known.
    const names = data.filter(({ task }) => (task ?? "generate") === "generate").map(({ id }) => id);
    byId("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === settings.model)));
    notify(names.length ? "" : "This server has no model that chats.");
  } catch (error) {
    notify(error.message);
    if (error.status === 401 && !settings.key) openSettings("key");
  }
}

function openSettings(focused) {
  const { elements } = byId("settings").querySelector("form");
  for (const field of elements) if (field.name) field.value = settings[field.name] ?? "";
  byId("settings").showModal();
  elements[focused].focus();
}

function applyTheme() {
  document.documentElement.style.colorScheme = settings.theme ?? "";
}

byId("settings").onclose = () => {
  const { key } = settings;
  const valid = [...byId("settings").querySelectorAll("[name]:valid")];
  saveSettings(Object.fromEntries(valid.map(({ name, value }) => [name, value])));
  applyTheme();
  if (settings.key !== key) showModels();
};
byId("open-settings").onclick = () => openSettings("system");
byId("model").onchange = () => saveSettings({ model: byId("model").value });
byId("new-chat").onclick = () => choose(newConversation());
byId("toggle-sidebar").onclick = () => showSidebar(!document.body.classList.contains("with-sidebar"));
byId("chat").onclick = byId("status").onclick = () => showSidebar(false);
byId("sidebar").addEventListener("keydown", (event) => event.key === "Escape" && showSidebar(false));
document.addEventListener("saved", showConversations);
addEventListener("storage", showConversations);
addEventListener("hashchange", showView);

applyTheme();
startChat();
openConversation(listConversations()[0] ?? conversation);
showConversations();
showView();
showModels();
watchStatus();
