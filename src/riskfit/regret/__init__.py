"""Risk = best possible + approximation error + estimation error, and what more rows would buy."""
