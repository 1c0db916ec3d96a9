// The server sends each section as HTML, in which it has escaped users' text. This script puts it in place.
"use strict";

const token = new URLSearchParams(location.search).get("token") ?? "";
const byId = (id) => document.getElementById(id);
const aside = document.querySelector("aside");
const sums = new Map(); // for each element, the checksum of what it shows
const holders = new Map(); // for each plot's caption, its element
let view, wake, choices = 0;

async function get(path, more) {
  const query = new URLSearchParams({ ...Object.fromEntries(view), ...more, token });
  const response = await fetch(`${path}?${query}`, { signal: AbortSignal.timeout(120_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Changes only what differs, so that scroll positions, the focus and selected text all stay.
function patch(old, fresh) {
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  olds.slice(news.length).forEach((node) => node.remove());
  news.forEach((node, i) => {
    const there = olds[i];
    if (!there) old.append(node);
    else if (there.nodeName !== node.nodeName) there.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (node.data.startsWith(there.data)) there.appendData(node.data.slice(there.length));
      else there.data = node.data;
    } else if (!there.isEqualNode(node)) {
      for (const name of there.getAttributeNames()) if (!node.hasAttribute(name)) there.removeAttribute(name);
      for (const { name, value } of node.attributes) if (there.getAttribute(name) !== value) there.setAttribute(name, value);
      patch(there, node);
    }
  });
}

function show(element, [sum, html]) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of template.content.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
  }
  const before = element.querySelector(".log");
  const follows = !before || before.scrollTop + before.clientHeight >= before.scrollHeight - 4;
  patch(element, template.content);
  if (follows) element.querySelector(".log")?.scrollTo(0, 1e9);
  sums.set(element, sum);
}

function arrange(captions) {
  const lead = captions.includes("Front") ? "Front" : captions[0];
  const places = { [lead]: "lead", "Learning curves": "curves", Curve: "curve" };
  for (const [caption, holder] of holders) {
    if (captions.includes(caption)) continue;
    holder.remove();
    holders.delete(caption);
    sums.delete(holder);
  }
  for (const caption of captions.filter((each) => !holders.has(each))) {
    const holder = document.createElement("div");
    holder.dataset.caption = caption;
    holders.set(caption, holder);
    const next = captions.slice(captions.indexOf(caption) + 1).map((each) => holders.get(each));
    const parent = byId(places[caption] ?? "plots");
    parent.insertBefore(holder, next.find((each) => each?.parentNode === parent) ?? null);
  }
}

async function update() {
  const asked = choices;
  let problem, pause = 2;
  try {
    const state = await get("state", { seen: [...sums.values()].join(" ") });
    if (asked !== choices) return 0;
    ({ problem, pause } = state);
    for (const [id, section] of Object.entries(state.sections)) show(byId(id), section);
    if (state.plots.length) {
      document.querySelector("main").hidden = false;
      arrange(state.plots);
    }
  } catch (error) {
    problem = `This page is no longer updated. ${error instanceof TypeError ? "Its server does not answer." : error.message}`;
  }
  byId("problem").textContent = problem;
  document.body.classList.toggle("stale", Boolean(problem));
  return pause;
}

// A plot is drawn once, and after that only while it is in sight. One without a subject so far has no box of its own.
function inSight(holder) {
  const box = (holder.offsetParent ? holder : holder.parentNode).getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}

async function draw(caption) {
  const holder = holders.get(caption);
  const { plot } = await get("plot", { caption, seen: sums.get(holder) ?? "" });
  if (!plot || !holder.isConnected) return;
  show(holder, plot);
  holder.classList.toggle("blank", !plot[1]);
}

async function drawForever() {
  for (;;) {
    const all = document.hidden ? [] : [...holders].sort(([a], [b]) => (b === "Curve") - (a === "Curve"));
    const missing = [...holders].find(([, holder]) => !sums.has(holder) && !inSight(holder));
    const wanted = all.filter(([, holder]) => inSight(holder)).concat(missing && !document.hidden ? [missing] : []);
    let pause = missing || !holders.size ? 50 : 500;
    for (const [caption] of wanted) await draw(caption).catch(() => (pause = 2000));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

async function updateForever() {
  for (;;) {
    const pause = document.hidden ? 60 : await update();
    await new Promise((resolve) => setTimeout((wake = resolve), 1000 * pause));
  }
}

// The reader's choices are kept in the URL, so a reload or a link shows the same view.
function choose(changes) {
  const before = view?.get("id");
  view = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) value ? view.set(key, value) : view.delete(key);
  history.replaceState(null, "", `#${view}`);
  if (view.get("id") !== before) {
    for (const part of aside.querySelectorAll(":scope > div")) show(part, ["", ""]);
    arrange([...holders.keys()].filter((caption) => caption !== "Curve"));
    aside.hidden = !view.has("id");
    byId("chosen").textContent = `Evaluation ${view.get("id")}`;
  }
  if (byId("filter").value !== (view.get("filter") ?? "")) byId("filter").value = view.get("filter") ?? "";
  choices += 1;
  wake?.();
}

addEventListener("click", (event) => {
  const { sort, first, to } = event.target.dataset;
  const link = event.target.closest("a") ?? (getSelection().isCollapsed && event.target.closest("tr")?.querySelector("a"));
  if (link && !(event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    choose({ id: link.dataset.id });
  } else if (sort !== undefined) {
    // Rising, falling, and back to the latest first.
    const turn = view.get("sort") !== sort ? 0 : view.has("descending") ? 2 : 1;
    choose({ sort: turn < 2 && sort, descending: turn === 1, first: "" });
  } else if (first !== undefined) choose({ first });
  else if (to) byId(to).scrollIntoView();
  else if (event.target.id === "close") choose({ id: "" });
});
addEventListener("keydown", (event) => event.key === "Escape" && choose({ id: "" }));
addEventListener("hashchange", () => choose({}));
document.addEventListener("visibilitychange", () => wake?.());
byId("filter").addEventListener("input", (event) => choose({ filter: event.target.value, first: "" }));

choose({});
updateForever();
drawForever();
