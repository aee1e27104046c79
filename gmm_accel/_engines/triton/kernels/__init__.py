"""The Triton kernels. They work on one chunk of rows, in scratch memory of these shapes:

    rows      (S, pitch, WIDTH)     padded with zeros; S is 1, or B if each member has its own
    weights   (S, pitch)            zero for the padding
    labels    (S, pitch)            each row's known component, or −1
    table     (B, depth, pitch)     the scores: a line for each component, then the background's
    summary   (B, 5, pitch)         what turns a row's scores into responsibilities

In a sparse pass, the table's lines are the places among each row's candidates instead.
`length` rows are in use, a whole number of every kernel's tiles, so few loads need a mask.
`set_pitch` is the pitch if each member has its own rows, and otherwise zero. No two programs share
a sum, so there are no atomics, and the order of additions is fixed.
"""
