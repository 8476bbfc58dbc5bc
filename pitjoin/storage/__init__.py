"""Reading tables where they live, and writing results whole or not at all."""
