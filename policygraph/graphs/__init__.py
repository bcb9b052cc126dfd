"""The policy graph, the observed model, and what is read off them."""
