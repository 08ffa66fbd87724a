"""One emitter for each kind of plan."""
