"""The model and APPO: tensors in, tensors out."""
