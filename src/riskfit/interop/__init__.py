"""Models that were fitted with other libraries."""
