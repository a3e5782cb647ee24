"""The functions that run simulations, such as `solve`, `simulate` and `audit`, on any executor."""
