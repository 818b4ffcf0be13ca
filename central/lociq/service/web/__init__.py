"""The fleet page, the JSON API and the metrics of a live central."""
