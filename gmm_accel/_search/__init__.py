"""Finding the best local optimum: starts, short runs from them, and split and merge."""
