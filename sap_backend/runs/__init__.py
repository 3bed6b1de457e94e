"""What tools share about task logs: reading them within a call's time, and what they mean."""
