"""Both passes as the equations that a person would write down. Start at `derivation`.

- `derivation` reads a scene as `quantities` and their uses, with formulas from `local_gradients`
  and `layers`. `tangents` has the lines of forward mode.
- `narration` tells a derivation step by step, for the player.
- `solution` has `explain`. `reverse_mode` writes its sections, with a `forward_pass`, a check by
  `paths` and an `update`. `forward_mode` and `in_symbols` write the other two kinds of solution.
- `writing` has the equations themselves, which a `document` sets as text, Markdown, HTML or LaTeX.
"""
