"""Moving batches to a device."""
