"""Tables, headline figures and plots, from what the scoring stages recorded."""
