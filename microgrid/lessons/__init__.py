"""Both passes as the equations that a person would write down. Start at `stepping` or `solution`.

`algebra` finds the formulas, and `stages` and `vectors` tie them to a scene. `narration` tells them
step by step, and `sections` as a worked solution. `writing`, `latex` and `document` spell them out.
"""
