"""The Functions, the choice of path for a call, and the registered ops."""
