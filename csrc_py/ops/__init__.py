"""Every pointwise op, written once over the parts of one element, with its derivative rule beside it."""
