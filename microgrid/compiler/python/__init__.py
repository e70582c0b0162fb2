"""The Python back end: a Program as straight-line Python, on floats or on NumPy's arrays.

source   writes a Formula as Python, and makes a function of that text
listing  writes the readable module that `.source` shows
batches  runs generated code on many points at once
"""
