"""One rest-pose surface from all frames."""
