"""The operations, one module for each subject. A worker loads all of them."""
