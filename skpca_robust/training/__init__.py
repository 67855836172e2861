"""The classifiers, their training, and the pipeline."""
