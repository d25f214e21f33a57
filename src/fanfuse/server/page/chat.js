// The conversation, which lives only in this tab.

import { createElement, formatSourceLabels, formatSourceTitle, renderAnswer, showPassage } from "./answer.js";
import { hasKey, sendRequest, storeKey, streamChunks } from "./client.js";

const MAX_HISTORY_MESSAGES = 20;
const RENDER_INTERVAL_MS = 100;
const STATUS_NOTICES = {
  partial: "The sources answer only part of this question.",
  not_found: "The sources do not answer this question.",
};

const [composer, input, askButton, stopButton, login] = ["#composer", "textarea", "#ask", "#stop", "#login"].map(
  (selector) => document.querySelector(selector),
);
const messages = [];

// The key leaves the address bar, so that it is not shared with a link.
if (location.hash.length > 1) {
  storeKey(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
if (!hasKey()) login.showModal();
// Another key may be another tenant, who must not inherit this conversation.
addEventListener("hashchange", () => location.reload());
document.querySelector("#reset").onclick = () => location.reload();

login.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  storeKey(login.querySelector("input").value.trim());
  try {
    await sendRequest("models");
    location.reload();
  } catch (error) {
    login.querySelector(".notice").textContent = error.status === 401 ? "That key is not valid." : error.message;
  }
};

input.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!askButton.hidden) composer.requestSubmit();
};

composer.onsubmit = async (event) => {
  event.preventDefault();
  const question = { role: "user", content: input.value.trim() };
  if (!question.content) return;
  input.value = "";
  const turn = document.querySelector("template").content.firstElementChild.cloneNode(true);
  turn.querySelector(".question").textContent = question.content;
  document.querySelector("main").append(turn);
  const controller = new AbortController();
  stopButton.onclick = () => controller.abort();
  setBusy(turn, true);
  scrollTo(0, document.body.scrollHeight);
  try {
    const chunks = streamChunks([...messages.slice(-MAX_HISTORY_MESSAGES), question], controller.signal);
    messages.push(question, { role: "assistant", content: await showAnswer(turn, chunks) });
  } catch (error) {
    addNotice(turn, controller.signal.aborted ? "Stopped." : error.message);
    if (error.status === 401) login.showModal();
  }
  setBusy(turn, false);
};

async function showAnswer(turn, chunks) {
  const details = {};
  let text = "";
  let rendering = null;
  const render = () => renderAnswer(turn.querySelector(".answer"), text, details).then(followOutput);
  async function renderUntilCurrent() {
    for (let rendered; rendered !== text; ) {
      rendered = text;
      await Promise.all([render(), new Promise((resolve) => setTimeout(resolve, RENDER_INTERVAL_MS))]);
    }
    rendering = null;
  }
  try {
    for await (const { choices, fanfuse } of chunks) {
      Object.assign(details, fanfuse);
      if (fanfuse?.query) showQuery(turn, fanfuse.query);
      if (fanfuse?.sources) showSources(turn, details);
      text += choices[0].delta.content;
      if (choices[0].delta.content) rendering ??= renderUntilCurrent();
    }
  } finally {
    await rendering;
  }
  showNotices(turn, details);
  await render();
  return text;
}

function showQuery(turn, { text, kind, scope }) {
  if (kind === "original") return;
  const item = createElement("li", "", createElement("bdi", "", text));
  if (scope) item.append(createElement("bdi", "scope", `in ${scope}`));
  turn.querySelector(".queries").append(item);
  followOutput();
}

function showSources(turn, details) {
  const items = details.sources.map((source) => {
    const label = [formatSourceTitle(source), formatSourceLabels(source)].filter(Boolean).join(" · ");
    const button = createElement("button", "", label);
    const isEvidence = (claim) => claim.evidence.some(({ number }) => number === source.number);
    button.onclick = () => showPassage(source, details.claims?.filter(isEvidence));
    return createElement("li", "", button);
  });
  turn.querySelector(".sources").replaceChildren(...items);
  turn.querySelector("summary").textContent = items.length === 1 ? "1 source" : `${items.length} sources`;
  turn.querySelector("details").hidden = !items.length;
}

function showNotices(turn, { status, scopes, claims, degraded }) {
  if (status in STATUS_NOTICES) addNotice(turn, STATUS_NOTICES[status]);
  for (const { text, matched } of scopes) if (!matched) addNotice(turn, `No document matched “${text}”.`);
  const unsupported = new Set(claims.flatMap((claim) => claim.unsupported));
  if (unsupported.size) addNotice(turn, `Found in no source: ${[...unsupported].join("; ")}`);
  if (degraded) addNotice(turn, "Part of the search failed, so sources may be missing.");
}

function addNotice(turn, text) {
  turn.querySelector(".notices").append(createElement("p", "notice", text));
}

// Scroll with new output, unless the user has scrolled up to read.
let isAtBottom = true;
addEventListener("scroll", () => (isAtBottom = scrollY + innerHeight >= document.body.scrollHeight - 80));
function followOutput() {
  if (isAtBottom) scrollTo(0, document.body.scrollHeight);
}

function setBusy(turn, isBusy) {
  turn.ariaBusy = askButton.hidden = isBusy;
  stopButton.hidden = !isBusy;
  input.focus();
}
