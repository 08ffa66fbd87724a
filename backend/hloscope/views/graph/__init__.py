"""Graphs that stay readable and quick at any size: a few nodes at a time, laid out by Graphviz."""
