"""Each kind of layer in one file: its shapes, its form in torch, and its steps on fixed buffers.

The supervisor sizes models with these, so all but `own_encoder` import torch only in methods.
"""
