"""avfs beside its peers, on real files. Run it with `make bench`."""
