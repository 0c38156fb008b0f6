"""One table of routes from torch calls to ops, and its users."""
