"""The protocols of the two studies: what is built, attacked and recorded, given the parameters."""
