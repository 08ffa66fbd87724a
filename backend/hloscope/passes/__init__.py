"""Rewrites of a module, each with a trace of its decisions."""
