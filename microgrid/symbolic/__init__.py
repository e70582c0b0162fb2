"""Formulas: stand-ins for numbers, and how numbers and names are written."""
