"""The mathematics of EM, written once against the array API standard.

Shapes: B members of a batch, G data sets (1 or B), K components, D columns, N rows.
"""
