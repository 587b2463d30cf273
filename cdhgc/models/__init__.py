"""CDHGC and the networks it is compared with: tensors in, logits out."""
