"""torch: tensors, devices, modules, loaders and process groups."""
