// The HTTP client. URLs are relative, so that the application can be mounted under any path.

const KEY_ITEM = `fanfuse-key:${location.pathname}`;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function storeKey(key) {
  sessionStorage.setItem(KEY_ITEM, key);
}

export function hasKey() {
  return Boolean(sessionStorage.getItem(KEY_ITEM));
}

export async function sendRequest(path, body, signal) {
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}` },
    body: body && JSON.stringify(body),
    signal,
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new ApiError(reply?.error?.message ?? `The server answered HTTP ${response.status}.`, response.status);
}

// EventSource can neither POST nor send a key, so the stream is read here.
export async function* streamChunks(messages, signal) {
  const response = await sendRequest("chat/completions", { model: "fanfuse", messages, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (let result; !(result = await reader.read()).done; ) {
    const events = (buffer + result.value).split("\n\n");
    buffer = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message);
      yield chunk;
    }
  }
  throw new ApiError("The connection ended before the answer did.");
}
