"""Figures and HTML, drawn from the files that a command wrote."""
