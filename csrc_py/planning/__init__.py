"""What a call computes, in terms that every back end shares: its graph, shapes, memory and kernel."""
