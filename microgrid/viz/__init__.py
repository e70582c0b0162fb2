"""Views of a graph for people. Start at `drawing`, `stepping` or `solution`.

scenes     what is shown: a graph as boxes and edges, folded if need be
dot        how it looks: a scene as DOT
rendering  DOT as SVG, PNG, PDF or a film
working    what is said: a scene as equations, in text, Markdown or LaTeX
player     the picture and the working together, in a browser
text       how numbers and names are written in all of these
"""
