"""From terms, a loss, penalties and rows to a `Solution`."""
