"""Text, plots and the HTML page. They compute no statistics."""
