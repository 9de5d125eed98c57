"""The replay buffer, and what it takes from Python and gives back."""
