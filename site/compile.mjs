// Runs bytecode.py in the site's own Python, since no other version can write its bytecode.

import { loadPyodide } from "pyodide";

const pyodide = await loadPyodide({ env: { PYTHONNODEBUGRANGES: "1" } }); // only tracebacks use columns
pyodide.mountNodeFS("/site", process.argv[2]);
pyodide.mountNodeFS("/build", process.cwd());
pyodide.runPython("import runpy; runpy.run_path('/build/bytecode.py', run_name='__main__')");
