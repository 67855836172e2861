"""What an attacker may do, and its columns resolved against a table."""
