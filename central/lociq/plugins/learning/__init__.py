"""The loop that turns labels into better models on the devices."""
