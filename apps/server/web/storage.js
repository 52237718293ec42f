// What the browser keeps. The version of the format is in each key. Every conversation has a key of its own, so
// that two tabs do not overwrite each other's.

import { notify } from "./dom.js";

const SETTINGS = "keel.v1.settings";
const API_KEY = "keel.v1.key";
const CONVERSATION = "keel.v1.conversation.";

function read(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function write(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
  } catch (error) {
    notify(`The browser has not saved this (${error.name}). Delete some conversations to make room.`);
  }
}

export const settings = { ...read(SETTINGS), key: sessionStorage.getItem(API_KEY) ?? "" };

export function saveSettings(changes) {
  const { key, ...lasting } = Object.assign(settings, changes);
  sessionStorage.setItem(API_KEY, key);
  write(SETTINGS, lasting);
}

/** Each has an `id`, the time when it was `changed`, and `messages`. The latest comes first. */
export function listConversations() {
  return Object.keys(localStorage)
    .filter((key) => key.startsWith(CONVERSATION))
    .map(read)
    .filter((each) => each?.messages?.length)
    .sort((a, b) => b.changed - a.changed);
}

const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

export const newConversation = () => ({ id: newId(), changed: 0, messages: [] });

/** An answer that is still under way must not bring these back. */
const deleted = new Set();

/** If another tab has changed the conversation meanwhile, both versions stay. */
export function saveConversation(conversation) {
  if (deleted.has(conversation.id)) return;
  const stored = read(CONVERSATION + conversation.id);
  if (stored && stored.changed > conversation.changed) conversation.id = newId();
  conversation.changed = Date.now();
  write(CONVERSATION + conversation.id, conversation);
}

export function deleteConversation(id) {
  deleted.add(id);
  localStorage.removeItem(CONVERSATION + id);
}
