"""Expression graphs over one element, the primitives that they lower to, and programs."""
