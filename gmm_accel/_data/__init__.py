"""From a source to fitted parameters: starts, the loop, acceleration and stopping."""
