// The way to Python on the static site: Pyodide in a worker, so that the page never freezes.

const MOST_SECONDS = 20;

const failure = (message) => ({ error: { message } });
let worker, turn;

/** The worker's next message. The first says that it has started. */
function reply() {
  return new Promise((resolve) => {
    worker.onmessage = ({ data }) => resolve(JSON.parse(data));
    worker.onerror = ({ message }) => resolve(failure(`Python could not run here: ${message ?? "a file did not load"}`));
  });
}

function start() {
  worker = new Worker("worker.js", { type: "module" });
  return reply();
}

export let started = (turn = start());

/** An answer to show until Python has started. */
export const firstAnswer = async () => (await fetch("first.json")).json();

export function ask(request) {
  const text = JSON.stringify(request);
  return (turn = turn.then(() => send(text)));
}

async function send(text) {
  const outcome = await started;
  if (outcome.error) return outcome;
  let timer;
  worker.postMessage(text);
  const answer = await Promise.race([reply(), new Promise((giveUp) => (timer = setTimeout(giveUp, 1000 * MOST_SECONDS)))]);
  clearTimeout(timer);
  if (answer) return answer;
  worker.terminate();
  started = start();
  return failure(`This took over ${MOST_SECONDS} seconds. Try a smaller formula, or Python.`);
}
