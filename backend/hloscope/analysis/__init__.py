"""Questions about a module that do not change it."""
