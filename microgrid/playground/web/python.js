// Sends requests to the server of `microgrid play`. The static site replaces this file with its own.

export const started = Promise.resolve();

/** A precomputed answer to show while Python starts. The server needs none. */
export const firstAnswer = async () => null;

export async function ask(request) {
  const failure = (message) => ({ error: { message } });
  try {
    const response = await fetch("answer", { method: "POST", body: JSON.stringify(request) });
    return response.ok ? await response.json() : failure(`The server refused: ${response.statusText}.`);
  } catch {
    return failure("There is no answer. Is “microgrid play” still running?");
  }
}
