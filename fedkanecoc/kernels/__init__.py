"""Numba loops for the hot paths on a CPU. The torch modules define what they must compute.

None of them holds the interpreter lock, so threads run them side by side.
"""
