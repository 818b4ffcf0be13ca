"""What `lociq secure`, `install` and `doctor` do: credentials, broker files, units and checks."""
