"""Keep a comparison under a limit on its memory.

`sizes` tells how large the tensors will be, and `budget` shares the limit out or refuses it. `windows` runs a model a
*window* of consecutive layers at a time, and `core/keeper.py` moves to disk the waiting tensors that do not fit.
"""
