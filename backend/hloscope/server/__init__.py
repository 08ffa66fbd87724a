"""The web application: routes, the workspace, and the processes that do the work."""
