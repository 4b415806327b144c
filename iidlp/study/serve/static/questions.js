// Each kind of question as a form's controls. Radio buttons bring the keyboard and screen readers.

import { element } from "./elements.js";

const SHORTEST_DATED = 1; // days

function radio(option) {
  return element("input", { type: "radio", name: "answer", value: option.label, required: true });
}

function card(option, className, ...body) {
  const heading = element("span", { className: "heading" }, radio(option), option.title);
  return element("label", { className: `option ${className}` }, heading, ...body);
}

function line({ title, text }) {
  const parts = [element("span", { className: "title" }, title), element("span", {}, text)];
  return element("span", { className: "line" }, parts);
}

// Side by side under one column of titles, or on a phone as cards that each have the titles.
function table({ options }) {
  const described = options.filter((option) => option.lines.length);
  const titles = (described[0]?.lines ?? []).map(({ title }) => element("span", {}, title));
  const grid = element(
    "div",
    { className: described.length > 5 ? "grid many" : "grid" },
    element("div", { className: "titles", ariaHidden: "true" }, element("span"), titles),
    described.map((option) => card(option, "profile", option.lines.map(line))),
  );
  grid.style.setProperty("--options", described.length);
  grid.style.setProperty("--rows", titles.length + 1);
  const others = options.filter((option) => !option.lines.length);
  return [grid, ...others.map((option) => card(option, "plain"))];
}

function money({ options }) {
  const cards = options.map((option) => {
    const date = new Date();
    date.setDate(date.getDate() + Math.round(option.days));
    const day = date.toLocaleDateString(document.documentElement.lang, { dateStyle: "long" });
    return card(
      option,
      "offer",
      element("strong", {}, option.lines[0].title),
      element("span", {}, option.lines[0].text),
      option.days >= SHORTEST_DATED && element("small", {}, day),
    );
  });
  return element("div", { className: "cards" }, cards);
}

function lottery({ options }) {
  const cards = options.map((option) => {
    const parts = option.outcomes.map(({ chance }) => {
      const part = element("span");
      part.style.flexGrow = chance;
      return part;
    });
    const bar = element("span", { className: "chances", ariaHidden: "true" }, parts);
    const outcomes = element("span", { className: "outcomes" }, option.outcomes.map(line));
    return card(option, "gamble", bar, outcomes);
  });
  return element("div", { className: "cards" }, cards);
}

function buttons({ options, lines }) {
  const cards = options.map((option) => card(option, "plain"));
  return [...lines.map(line), element("div", { className: "cards" }, cards)];
}

function number({ lines, prompt }) {
  const input = { type: "number", name: "answer", step: "any", required: true, ariaLabel: prompt };
  return [...lines.map(line), element("input", input)];
}

export function controls(question) {
  return { table, money, lottery, buttons, number }[question.kind](question);
}
