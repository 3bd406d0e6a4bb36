"""Generic layers, optimizers, device selection and checkpoint utilities."""
