"""`compile` and `explain`: a back end of torch.compile that fuses the regions of each graph."""
