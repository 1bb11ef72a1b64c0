"""The papers' data sets and models, fetched and prepared for the task scripts."""
