"""Each kind of layer has a file with its shapes, its form in torch, and its steps.

The supervisor sizes models with these, so all but `own_encoder` import torch only in methods.
"""
