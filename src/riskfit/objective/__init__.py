"""Loss + strategy + data, as sums over blocks of rows."""
