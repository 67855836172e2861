"""All that is known of other libraries' classes: from an estimator to a graph."""
