"""One module for each RPC, holding a function of the same name. No tool imports another."""
