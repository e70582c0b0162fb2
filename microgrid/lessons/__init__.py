"""Both passes as the equations that a person would write down. Start at `stepping` or `solution`.

derivation  a scene as `variables`, `tensors` and layers' `vectors`, with formulas from `algebra`;
            `tangents` has the lines of forward mode
narration   tells them step by step, for `stepping` and the `player`
sections    tells them as a worked solution, with its `forward_pass`, `paths` and `update`;
            `passes` does so in forward mode, and `in_symbols` with `closed_forms`
writing     the equations themselves, which a `document` sets as text, Markdown, HTML or LaTeX
sheets      problems, exams and homework
"""
