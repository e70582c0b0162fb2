"""Views of a graph for people: pictures, steps and worked solutions."""
