"""The list of safe steps, the budget and the report."""
