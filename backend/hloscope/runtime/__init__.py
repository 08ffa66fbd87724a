"""Running compiled modules: devices, their memory, and thunks on a stream."""
