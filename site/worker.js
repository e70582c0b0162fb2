// Runs the package itself. Each message is a request, and each reply is `answer`'s.

import createPyodideModule from "./pyodide/pyodide.asm.js";
import { loadPyodide } from "./pyodide/pyodide.js";
import { instance } from "./viz.js";

const failure = (error) => JSON.stringify({ error: { message: `Python could not run here: ${error}` } });

async function start() {
  const packages = fetch("packages.zip").then((response) => response.arrayBuffer());
  const [pyodide, viz, archive] = await Promise.all([loadPyodide({ createPyodideModule }), instance(), packages]);
  pyodide.unpackArchive(archive, "zip", { extractDir: pyodide.runPython("import site; site.getsitepackages()[0]") });
  const graphviz = (source, format) => JSON.stringify(viz.render(source, { format }));
  return pyodide.pyimport("in_browser").start(graphviz);
}

try {
  const answer = await start();
  onmessage = ({ data }) => {
    try {
      postMessage(answer(data));
    } catch (error) {
      postMessage(failure(error));
    }
  };
  postMessage("{}");
} catch (error) {
  postMessage(failure(error));
}
