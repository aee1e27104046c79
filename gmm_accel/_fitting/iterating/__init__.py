"""From given parameters to a fixed point: the step, the loop, acceleration and stopping."""
