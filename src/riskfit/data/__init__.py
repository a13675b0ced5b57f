"""Where rows come from, and the kernels that sum over them."""
