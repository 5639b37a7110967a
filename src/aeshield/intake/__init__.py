"""The front door: bring a user's model, data and attacks to the contract that the rest of the library relies on."""
