"""The saved model: its format, earlier versions of it, and giving it its rows again."""
