"""Commands on a whole DVC project: start one, keep its code current, and run its stages side by side."""
