// Whatever comes from a session enters the page as a text node, never as markup.
"use strict";

const PAGE = 50;
const SIGNS = { pass: "✓", fail: "✕", error: "!", pending: "…" };
const byId = (id) => document.getElementById(id);
const filters = [...byId("filters").querySelectorAll("select")];
const armTitles = new Map([...byId("filters").elements.arm.options].map((o) => [o.value, o.text]));
const loaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
let sessions = new Map();
let matching = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function detailOf(session) {
  if (session.closed) return { lacking: byId("session").dataset.withheld };
  await loaded;
  const all = byId("details").textContent;
  const at = all.indexOf(`\n${session.id} `);
  if (at < 0) return { lacking: "The page has no room for its transcript." };
  return unpack(all.slice(at + session.id.length + 2, all.indexOf("\n", at + 1)));
}

function outcome(session) {
  const reason = session.reason ? `: ${session.reason}` : "";
  return element("span", `outcome ${session.outcome}`, `${SIGNS[session.outcome]} ${session.outcome}${reason}`);
}

function listItem(session) {
  const link = element(
    "a", "",
    outcome(session),
    element("b", "", session.probe),
    element("span", "", armTitles.get(session.arm)),
    element("code", "quiet", session.id.slice(0, 8)),
    element("span", "evidence quiet", session.closed ? "held out" : session.evidence),
  );
  link.href = `#session-${session.id}`;
  return element("li", "", link);
}

function showMore() {
  const list = byId("list");
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(listItem));
  byId("more").hidden = list.children.length >= matching.length;
}

function filter() {
  matching = [...sessions.values()].filter((one) => filters.every((f) => !f.value || one[f.name] === f.value));
  byId("found").textContent = `${matching.length.toLocaleString("en")} of ${sessions.size.toLocaleString("en")} sessions`;
  byId("list").replaceChildren();
  showMore();
}

function choose(values) {
  for (const select of filters) select.value = values[select.name] ?? "";
  filter();
}

function diffLine(line) {
  const file = /^(--- (a\/|\/dev\/null)|\+\+\+ (b\/|\/dev\/null))/.test(line);
  const kind = file ? "file" : { "+": "added", "-": "removed", "@": "quiet", "\\": "quiet" }[line[0]];
  return element("span", kind ?? "", `${line}\n`);
}

function step([kind, title, text, result]) {
  const hint = element("span", "quiet", text.slice(0, 160));
  const made = element(
    "details", `step ${kind}`,
    element("summary", "", element("b", "", title), hint),
    text && element("pre", "", text),
    result && element("pre", "result", result),
  );
  made.open = kind === "hook" || kind === "said";
  return made;
}

function side(session, detail, lead) {
  const head = element(
    "div", "",
    element("h3", "", `${lead}${armTitles.get(session.arm)} `, outcome(session)),
    element("p", "quiet", session.facts),
    session.evidence && session.evidence !== detail.lacking && element("pre", "evidence", session.evidence),
    session.raw && element("p", "warning", `Before regrading: ${session.raw}.`),
    detail.lacking && element("p", "warning", detail.lacking),
    !session.closed && element("p", "quiet", "Uncut: ", element("code", "", `headwater probe show ${session.id} --full`)),
  );
  if (!detail.steps || session.outcome === "pending" && !detail.steps.length) return element("article", "", head);
  const change = detail.diff
    ? element("pre", "diff", ...detail.diff.replace(/\n$/, "").split("\n").map(diffLine))
    : element("p", "quiet", "It changed no file.");
  return element(
    "article", "", head,
    element("div", "", element("h4", "", "Change"), change),
    element("div", "", element("h4", "", "Steps"), ...detail.steps.map(step)),
  );
}

async function follow() {
  const dialog = byId("session");
  const session = sessions.get(location.hash.replace("#session-", ""));
  if (!session) return dialog.close();
  const both = [session, sessions.get(session.pair)].filter(Boolean);
  const details = await Promise.all(both.map(detailOf));
  const tasks = [...new Set(details.map((detail) => detail.task).filter(Boolean))];
  byId("subject").textContent = session.probe;
  byId("task").replaceChildren(...tasks.flatMap((task) => [element("h4", "", "Task"), element("pre", "prose", task)]));
  byId("sides").replaceChildren(...both.map((one, n) => side(one, details[n], n ? "Its pair in " : "In ")));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

async function start() {
  sessions = new Map((await unpack(byId("index").textContent)).map((session) => [session.id, session]));
  byId("filters").addEventListener("change", filter);
  byId("clear").addEventListener("click", () => choose({}));
  byId("more").addEventListener("click", showMore);
  for (const cell of document.querySelectorAll(".heat button")) {
    cell.addEventListener("click", () => {
      choose(cell.dataset);
      location.hash = "sessions";
      byId("sessions").scrollIntoView();
    });
  }
  byId("session").addEventListener("close", () => {
    if (location.hash.startsWith("#session-")) history.replaceState(null, "", "#sessions");
  });
  addEventListener("hashchange", follow);
  filter();
  await follow();
}

start();
