// The way to Python under `microgrid play`. The static site has another file of this name.

export const started = Promise.resolve();

/** An answer to show until Python has started. */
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
