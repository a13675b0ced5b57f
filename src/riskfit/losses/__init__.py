"""All that depends on the kind of outcome: one class for each loss."""
