"""What `lociq secure` and `lociq install` write: certificates, broker files and units."""
