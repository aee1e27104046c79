"""Finding the best fixed point: starts, a race among them, and moves that repair the winner."""
