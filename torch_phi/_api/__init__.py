"""The public functions: their signatures and argument checks."""
