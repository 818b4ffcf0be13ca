"""What every package needs: errors, files, durations and the bundle format."""
