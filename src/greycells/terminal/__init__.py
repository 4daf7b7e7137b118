"""What commands share: options, and writing to the terminal."""
