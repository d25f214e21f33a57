// Renders an answer with its citations, and the passage behind a citation.
// The only HTML that is parsed comes from the server's Markdown renderer, which escapes raw HTML.
// The server's offsets count code points, so text is sliced as an array of those.

import { sendRequest } from "./client.js";

const CITATION = /\[(\d+(?:, ?\d+)*)\]/g;
// Unicode noncharacters carry a citation's index through the Markdown renderer.
const [OPEN, CLOSE] = ["\ufdd0", "\ufdd1"];
const PLACEHOLDER = /\ufdd0(\d+)\ufdd1/;

export function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

export async function renderAnswer(container, text, { sources = [], claims = [], citations }) {
  const { markdown, placeholders } = insertPlaceholders(text, claims, citations ?? sources.map((s) => s.number));
  try {
    const response = await sendRequest("markdown", { text: markdown });
    container.innerHTML = (await response.json()).html;
  } catch {
    container.replaceChildren(createElement("p", "", markdown)); // as plain text, if the server is busy or gone
  }
  for (const link of container.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  const walker = document.createTreeWalker(container, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes.filter((node) => node.data.includes(OPEN))) {
    const isLiteral = node.parentElement.closest("code, a");
    const parts = node.data.split(PLACEHOLDER).flatMap((part, index) => {
      const placeholder = index % 2 ? placeholders[part] : undefined;
      if (!placeholder) return part;
      if (isLiteral) return placeholder.text;
      return placeholder.numbers.map((number) => createCitation(sources[number - 1], placeholder));
    });
    node.replaceWith(...parts);
  }
}

function insertPlaceholders(text, claims, citedNumbers) {
  const characters = [...text.replace(/[\ufdd0\ufdd1]/g, "\ufffd")];
  const placeholders = [];
  const addPlaceholder = (placeholder) => OPEN + (placeholders.push(placeholder) - 1) + CLOSE;
  const replaceCitations = (start, end, validNumbers, claim) =>
    characters.slice(start, end).join("").replace(CITATION, (match, list) => {
      const numbers = list.split(",").map(Number);
      return numbers.every((n) => validNumbers.includes(n)) ? addPlaceholder({ text: match, numbers, claim }) : match;
    });
  let markdown = "";
  let offset = 0;
  for (const claim of claims) {
    markdown += replaceCitations(offset, claim.start, citedNumbers);
    let sentence = replaceCitations(claim.start, claim.end, claim.citations, claim);
    if (claim.evidence.length && !claim.citations.includes(claim.evidence[0].number)) {
      const inferred = addPlaceholder({ text: "", numbers: [claim.evidence[0].number], claim, isInferred: true });
      // Before a table row's last pipe, and after a space so that closing emphasis still parses.
      sentence = sentence.replace(/\s*\|?$/, (ending) => ` ${inferred}${ending}`);
    }
    markdown += sentence;
    offset = claim.end;
  }
  return { markdown: markdown + replaceCitations(offset, characters.length, citedNumbers), placeholders };
}

function createCitation(source, { claim, isInferred }) {
  const button = createElement("button", isInferred ? "citation inferred" : "citation", source.number);
  button.ariaLabel = `Source ${source.number}`;
  button.title = formatSourceTitle(source) + (isInferred ? " (matched by wording, not cited by the LLM)" : "");
  button.onclick = () => showPassage(source, claim && [claim]);
  return button;
}

export function formatSourceTitle({ number, labels }) {
  return `[${number}] ${labels.title ?? labels.name ?? "Passage"}`;
}

export function formatSourceLabels({ labels: { title, name, page, ...others } }) {
  return [title && name !== title && name, page && `page ${page}`, ...Object.values(others)].filter(Boolean).join(" · ");
}

export function showPassage(source, claims = []) {
  const dialog = document.querySelector("#passage");
  const characters = [...source.text];
  const quotes = claims.flatMap((claim) => claim.evidence).filter(({ number }) => number === source.number);
  const parts = [];
  let offset = 0;
  for (const { start, end } of quotes.toSorted((a, b) => a.start - b.start)) {
    if (end <= offset) continue;
    const quote = characters.slice(Math.max(start, offset), end).join("");
    parts.push(characters.slice(offset, start).join(""), createElement("mark", "", quote));
    offset = end;
  }
  dialog.querySelector("h2").textContent = formatSourceTitle(source);
  dialog.querySelector(".labels").textContent = formatSourceLabels(source);
  dialog.querySelector(".notice").textContent =
    claims.length && !quotes.length ? "No part of this passage matches the wording of that sentence." : "";
  dialog.querySelector(".text").replaceChildren(...parts, characters.slice(offset).join(""));
  dialog.showModal();
  dialog.querySelector(".text").scrollTop = 0;
  dialog.querySelector("mark")?.scrollIntoView({ block: "center" });
}
