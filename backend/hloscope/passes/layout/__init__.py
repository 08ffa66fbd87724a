"""Layout assignment: constraints as a graph, a solver that copies few bytes, and the reasons."""
