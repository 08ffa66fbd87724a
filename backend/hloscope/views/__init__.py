"""Plain data about a compilation, for the page and the command line."""
