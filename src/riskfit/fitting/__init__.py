"""From a specification and its data to a frozen `Solution`."""
