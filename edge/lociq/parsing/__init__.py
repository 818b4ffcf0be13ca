"""What names, numbers, times and lines mean. Recorded traces and live inputs both read by it."""
