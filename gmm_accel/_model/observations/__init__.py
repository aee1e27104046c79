"""An observation says how rows were seen: exactly, or with values missing, noisy or censored.

Each reduces its E step to passes that an engine supports, and turns their sums into the expected
statistics of the true, complete rows. So the M step never knows how the rows were seen.
`Observation`, in `exact.py`, says what a new one must implement.
"""
