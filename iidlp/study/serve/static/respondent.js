// A respondent's page. The server knows where they are, so a reload shows the same question.

import { Client, memory, randomText, Refusal } from "./client.js";
import { element, notify, show, submitted } from "./elements.js";
import { controls } from "./questions.js";

const LEAVE_AFTER = 1500; // milliseconds of thanks before a redirect

let words = { offline: "The connection was lost. Trying again…" };
const client = new Client({ onWaiting: (waiting) => notify(waiting ? words.offline : "") });
const link = new URLSearchParams(location.search);

function paragraphs(text) {
  return text.split(/\n\s*\n/).map((one) => one.trim() && element("p", {}, one));
}

function next(text = words.next) {
  return element("button", { type: "submit" }, text);
}

// The reply to a form, after which it cannot be sent again.
async function replyTo(form) {
  const reply = await submitted(form);
  form.querySelector("button").disabled = true;
  return reply;
}

function contextField({ name, text, numeric, choices, range, optional }) {
  const title = optional ? `${text} (${words.optional})` : text;
  if (choices.length) {
    const radios = choices.map(({ value, text }) => {
      const input = element("input", { type: "radio", name, value, required: !optional });
      const heading = element("span", { className: "heading" }, input, text);
      return element("label", { className: "option plain" }, heading);
    });
    return element("fieldset", { className: "field" }, element("legend", {}, title), radios);
  }
  const input = element("input", { name, required: !optional, maxLength: 200 });
  if (numeric) Object.assign(input, { type: "number", step: "any" });
  if (range) [input.min, input.max] = range;
  return element("label", { className: "field" }, title, input);
}

// Someone whom the study knows already is not asked for their context.
async function welcome(survey, enrol) {
  const start = element("form", {}, next(words.start));
  show(element("h1", {}, survey.title), paragraphs(survey.intro), start);
  await replyTo(start);
  const linked = survey.context.filter(({ name }) => link.has(name));
  let asked = survey.context.filter(({ name }) => !link.has(name));
  const context = Object.fromEntries(linked.map(({ name }) => [name, link.get(name)]));
  for (let problem = null; ; ) {
    try {
      return await enrol(context);
    } catch (error) {
      if (error.status !== 422 || !error.message.startsWith("context")) throw error;
      const complete = survey.context.every(({ name }) => name in context);
      if (complete) [asked, problem] = [survey.context, error.message];
    }
    const form = element("form", {}, asked.map(contextField), next());
    show(element("h1", {}, survey.title), problem && element("p", { role: "alert" }, problem), form);
    const reply = await replyTo(form);
    for (const { name } of asked) context[name] = reply.get(name) || null;
  }
}

async function put(question) {
  const text = words.progress.replace("{number}", question.number).replace("{total}", question.total);
  const bar = element("progress", { max: question.total, value: question.number - 1, ariaLabel: text });
  const heading = element("h1", { id: "prompt" }, question.prompt);
  const group = element("fieldset", {}, controls(question));
  group.setAttribute("aria-labelledby", "prompt");
  const form = element("form", {}, group, next());
  show(element("p", { className: "progress" }, text, bar), heading, form);
  return (await replyTo(form)).get("answer");
}

// Yes or no to one bid after another, each of which halves the range of the valuation.
async function bid(question) {
  const options = ["yes", "no"].map((label) => ({ label, title: words[label] }));
  let [low, high] = [0, question.prompts.length];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const name = `${question.ask} ${middle}`; // A reload must not offer the first bid afresh.
    const prompt = question.prompts[middle];
    const reply = memory.get(name) ?? (await put({ ...question, kind: "buttons", prompt, options }));
    [low, high] = memory.set(name, reply) === "yes" ? [middle + 1, high] : [low, middle];
  }
  return question.options[low].label;
}

function finish({ text, code, redirect }, justNow) {
  show(
    element("h1", {}, text),
    element("p", {}, `${words.code}: `, element("strong", { id: "code" }, code)),
    redirect && element("a", { className: "button", href: redirect }, words.continue),
  );
  // Someone who comes back to this page is not sent away again.
  if (redirect && justNow) setTimeout(() => location.assign(redirect), LEAVE_AFTER);
}

async function identify(survey) {
  const own = new URLSearchParams(location.hash.slice(1)).get("token");
  if (own) {
    client.token = own;
    if (!memory.get(own)) await welcome(survey, (context) => client.start(context));
    return memory.set(own, "begun");
  }
  const given = survey.link_keys.map((key) => link.get(key)).find(Boolean);
  if (survey.invited_only || (survey.link_key_needed && !given)) throw new Refusal(404, "");
  const name = `${survey.study} token ${given ?? ""}`;
  const made = () => memory.set(`${survey.study} person`, `r${randomText().slice(0, 15)}`);
  const person = given ?? memory.get(`${survey.study} person`) ?? made();
  const enrol = (context) => client.enrol(person, context);
  client.token = memory.get(name) ?? memory.set(name, await welcome(survey, enrol));
}

async function run() {
  const survey = await client.survey();
  ({ words } = survey);
  document.title = survey.title;
  document.documentElement.lang = survey.language;
  await identify(survey);
  for (let answered = false; ; answered = true) {
    const question = await client.question();
    if (question.done) return finish(question, answered);
    const shown = performance.now();
    const answer = await (question.kind === "bids" ? bid : put)(question);
    try {
      await client.answer(question.ask, answer, { seconds: (performance.now() - shown) / 1000 });
    } catch (error) {
      if (error.status !== 422) throw error;
      setTimeout(() => notify(error.message), 300); // once the question is shown again
    }
  }
}

// A page that the back button restores, or a link with another token, starts again.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("hashchange", () => location.reload());
run().catch((error) => {
  const text = { 404: words.link, 409: words.taken }[error.status] ?? error.message;
  show(element("h1", {}, document.title), element("p", { role: "alert" }, text));
});
