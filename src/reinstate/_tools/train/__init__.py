"""Trains a small stock Llama, from random weights, to say which of two passages came first.

A training text is made of blocks from random places, so its content says nothing of order. The loss is the answer's,
plus next-token loss on the quoted segments (the copying loss). Neither mentions position or any head. Texts start
short, and grow whenever accuracy is high.
"""
