"""The plots that `gmm_accel.plot` publishes."""
