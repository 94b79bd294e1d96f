"""From weights and outcomes to an effect."""
