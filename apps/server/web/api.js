// Calls to the server that has sent this page.

import { settings } from "./storage.js";

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (settings.key) headers.Authorization = `Bearer ${settings.key}`;
  const reply = await fetch(path, { headers, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  const message = reply.status === 401 ? "The server needs an API key. Enter it in Settings." : body?.error?.message;
  throw Object.assign(new Error(message ?? `The server answered ${reply.status}.`), { status: reply.status });
}

export const get = async (path) => (await call(path)).json();

/** Yields each chunk of a streamed chat completion. */
export async function* streamChat(request, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  const reply = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The answer broke off.");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
