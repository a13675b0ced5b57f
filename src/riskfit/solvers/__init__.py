"""The objective, its factorised Hessian, and the methods that minimise it."""
