"""From given parameters to a fixed point: the step, the solvers, the loop and stopping."""
