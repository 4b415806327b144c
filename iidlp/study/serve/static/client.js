// A respondent's side of the API, for this server's own page and for jsPsych, oTree or Qualtrics.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const SERVER = new URL("..", import.meta.url);
const PATIENCE = 20000; // milliseconds, after which a request is sent again
const LONGEST_PAUSE = 4000;

export function randomText() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// What this browser remembers. One that allows no storage remembers until the page is left.
const unstored = new Map();
export const memory = {
  get(name) {
    try {
      return localStorage.getItem(`iidlp ${name}`) ?? unstored.get(name);
    } catch {
      return unstored.get(name);
    }
  },
  set(name, value) {
    unstored.set(name, value);
    try {
      localStorage.setItem(`iidlp ${name}`, value);
    } catch {
      // It is in `unstored`.
    }
    return value;
  },
};

export class Client {
  // `onWaiting` is told whether the server is out of reach. Every request may be sent twice.
  constructor({ token = null, onWaiting = () => {} } = {}) {
    Object.assign(this, { token, onWaiting });
  }

  survey() {
    return this.#call("api/survey");
  }

  // The same browser gets the same token again, as after a reload, and no other browser does.
  async enrol(person, context = {}) {
    const nonce = memory.get("nonce") ?? memory.set("nonce", randomText());
    const own = await this.#call("api/respondents", { person, context, nonce });
    return (this.token = own.token);
  }

  // For a token from the researcher, who may not have given the context.
  start(context = {}) {
    return this.#call(`api/respondents/${encodeURIComponent(this.token)}/start`, { context });
  }

  question() {
    return this.#call(`api/respondents/${encodeURIComponent(this.token)}/question`);
  }

  // If another tab has answered the question, that answer stands.
  async answer(ask, answer, more = {}) {
    const path = `api/respondents/${encodeURIComponent(this.token)}/answers`;
    try {
      await this.#call(path, { ask, answer, ...more });
    } catch (error) {
      if (error.status !== 409) throw error;
    }
  }

  async #call(path, body) {
    const headers = { "Content-Type": "application/json" };
    const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : {};
    for (let pause = 250; ; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
      try {
        const signal = AbortSignal.timeout?.(PATIENCE);
        const response = await fetch(new URL(path, SERVER), { ...request, signal });
        if (response.status < 500 && response.status !== 429) {
          const reply = await response.json();
          this.onWaiting(false);
          if (response.ok) return reply;
          throw new Refusal(response.status, reply.detail);
        }
      } catch (error) {
        if (error instanceof Refusal) throw error;
      }
      this.onWaiting(true);
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }
}
