"""Results for a reader: an HTML report, a view in a notebook, and a LaTeX table."""
