"""LoadStar: whom to poll, when devices speak only when polled and most cannot be."""
