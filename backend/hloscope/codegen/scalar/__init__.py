"""One element of each elementwise op, on scalars or vectors of them."""
