"""Both passes as the equations that a person would write down. Start at `derivation`.

derivation  a scene as `quantities` and their uses, with formulas from `algebra` and `layers`;
            `tangents` has the lines of forward mode
narration   tells them step by step, for the player
solution    `explain`: its `sections` tell them with a `forward_pass`, `paths` and an `update`;
            `passes` does so in forward mode, and `in_symbols` with `closed_forms`
writing     the equations themselves, which a `document` sets as text, Markdown, HTML or LaTeX
"""
