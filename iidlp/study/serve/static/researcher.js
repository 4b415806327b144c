// The researcher's page. The secret comes in the link's fragment, which no server's log holds.

import { element, notify, show, submitted } from "./elements.js";

const REFRESH = 5000; // milliseconds
const MOST_ROWS = 500;
const parts = Object.fromEntries(
  ["counts", "health", "estimates", "people", "link"].map((id) => [id, element("div", { id })]),
);
const heading = element("h1");

async function call(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("secret")}` };
  if (body) headers["Content-Type"] = "application/json";
  const method = body ? "POST" : "GET";
  const response = await fetch(`api/researcher/${path}`, { method, headers, body: JSON.stringify(body) });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).detail), { status: response.status });
}

const read = async (path, body) => (await call(path, body)).json();
const reporting = (action) => () => action().then(() => notify(""), (error) => notify(error.message));
const button = (text, action) => element("button", { type: "button", onclick: reporting(action) }, text);
const spaced = (name) => name.replaceAll("_", " ");

function cell(value) {
  if (typeof value !== "number") return element("td", {}, value === false ? "no" : value === true ? "yes" : value);
  const text = Number.isInteger(value) ? value.toLocaleString("en") : Number(value.toPrecision(4)).toString();
  return element("td", { className: "number" }, text);
}

function table(rows) {
  if (!rows.length) return element("p", {}, "None yet.");
  const head = Object.keys(rows[0]).map((name) => {
    const className = rows.some((row) => typeof row[name] === "number") ? "number" : "";
    return element("th", { scope: "col", className }, spaced(name));
  });
  const body = rows.map((row) => element("tr", {}, Object.values(row).map(cell)));
  const whole = element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body));
  return element("div", { className: "scrolls" }, whole);
}

async function showStatus() {
  const { title, study, respondents, dropped_after, health } = await read("status");
  heading.textContent = document.title = title;
  const counts = { ...respondents, excluded: study.excluded, answers: study.answered };
  const tiles = Object.entries(counts).map(([name, count]) =>
    element("p", { className: "tile" }, element("strong", {}, count.toLocaleString("en")), name),
  );
  const dropped = Object.entries(dropped_after).map(([after, people]) => ({ dropped_out_after: Number(after), people }));
  parts.counts.replaceChildren(element("div", { className: "tiles" }, tiles), dropped.length ? table(dropped) : "");
  const state = study.fit > 1 ? `Fit ${study.fit} has ${study.answers_in_fit} answers.` : "There has been no refit.";
  parts.health.replaceChildren(
    element("p", {}, `${state} Questions come from fit ${study.fit_in_use}.`, health.refitting && " A refit is under way."),
    health.problem ? element("p", { className: "problem" }, health.problem) : "",
    Object.keys(health.facts).length ? table([health.facts]) : "",
  );
  const tables = Object.entries(health.tables).flatMap(([name, rows]) => [element("h3", {}, name), table(rows)]);
  const legend = tables.length ? `Medians and 90% intervals from fit ${health.fit}.` : "No fit has passed its checks yet.";
  parts.estimates.replaceChildren(element("p", {}, legend), ...tables);
}

async function showPeople() {
  const people = await read("respondents");
  const exclude = async (keys, excluded) => {
    for (let first = 0; first < keys.length; first += 20) {
      await call("exclusions", { people: keys.slice(first, first + 20), excluded });
    }
    await Promise.all([showPeople(), showStatus()]);
  };
  const concern = (one) => Boolean(one.flags) + Boolean(one.flags || one.excluded);
  const rows = people.reverse().sort((a, b) => concern(b) - concern(a)).slice(0, MOST_ROWS);
  const flagged = people.filter((one) => one.flags && !one.excluded).map((one) => one.person);
  const shown = rows.map(({ excluded, random, ...one }) => ({
    ...one,
    random: random === null ? null : Math.round(100 * random) / 100,
    "": button(excluded ? "Take back" : "Exclude", () => exclude([one.person], !excluded)),
  }));
  parts.people.replaceChildren(
    element("p", {}, `${rows.length} of ${people.length}: those who are flagged or excluded, and then the latest.`),
    flagged.length ? button(`Exclude the ${flagged.length} flagged`, () => exclude(flagged, true)) : "",
    table(shown),
  );
}

async function download() {
  const href = URL.createObjectURL(await (await call("export")).blob());
  element("a", { href, download: "answers.csv" }).click();
}

function linkForm() {
  const person = element("input", { required: true });
  const form = element("form", {}, element("label", { className: "field" }, "Person", person), element("button", {}, "Make a link"));
  const make = reporting(async () => {
    const { token } = await read("links", { person: person.value });
    parts.link.replaceChildren(element("code", {}, new URL(`./#token=${token}`, location).href));
  });
  form.addEventListener("submit", (event) => (event.preventDefault(), make()));
  return [element("p", {}, "To invite someone, or for one who has lost their place. Any link that they had stops working."), form];
}

async function signIn() {
  const given = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (given) sessionStorage.setItem("secret", given);
  history.replaceState(null, "", location.pathname);
  for (;;) {
    try {
      return await showStatus();
    } catch (error) {
      if (sessionStorage.getItem("secret")) notify(error.message);
    }
    const input = element("input", { type: "password", name: "secret", required: true });
    const form = element("form", {}, element("label", { className: "field" }, "Secret", input), element("button", {}, "Open"));
    show(element("h1", {}, "The researcher's page"), form);
    sessionStorage.setItem("secret", (await submitted(form)).get("secret"));
  }
}

await signIn();
const section = (title, ...nodes) => element("section", {}, element("h2", {}, title), ...nodes);
show(
  heading,
  parts.counts,
  button("Download the answers", download),
  section("The fit", parts.health, button("Refit now", () => call("refit", {}))),
  section("Estimates", parts.estimates),
  section("Respondents", button("Refresh", showPeople), parts.people),
  section("A personal link", linkForm(), parts.link),
);
reporting(showPeople)();
setInterval(() => document.hidden || showStatus().catch((error) => notify(error.message)), REFRESH);
