"""Kernel plans: plain data that the cost model, the emitters and the page all read."""
